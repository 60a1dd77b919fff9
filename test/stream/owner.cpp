// Effects, hand-backs, and the threads that the library runs beside the application's.
#include "test/stream/owner.h"

#include <poll.h>

#include "test/stream/names.h"

namespace sdp::sim {
namespace {

namespace event = stream::event;
using stream::Cause;
using stream::Licence;

constexpr Duration tick_period = 250ms;
constexpr Duration greeting_deadline = 10s;

transfer::Policy random_policy(Random& random) {
    using config::Mode;
    const auto threshold = [&random] {
        return random.one_in(3) ? std::nullopt : std::optional{random.size(20'000) + 1};
    };
    return {.mode = random.pick({Mode::automatic, Mode::automatic, Mode::bcopy, Mode::bcopy,
                                 Mode::srcavail, Mode::sinkavail}),
            .srcavail_threshold = threshold(),
            .sinkavail_threshold = threshold(),
            .shared_copy = random.one_in(2)};
}

}  // namespace

Owner::Owner(World& shared, unsigned index)
    : world{shared},
      end{index},
      process{shared.scheduler.process(index)},
      kernel{shared.sockets.at(index)},
      socket{shared, index},
      scheduler_{shared.scheduler},
      facts_{shared.oracle.facts(index)} {
    process.kill = [this] { kill(); };
}

// --- Effects ---

void Owner::step(const stream::Event& event) {
    scheduler_.trace("event %s", event_names.at(event.index()));
    if (scheduler_.now() >= deadline_) facts_.overdue = true;
    world.oracle.facts(1 - end).unaware_of_failure = world.medium->is_unaware(1 - end);
    apply(stream_->step(event));
}

void Owner::note_transitions(const stream::Effects& effects) {
    expect((effects.inbound_transitions & ~stream::in::transitions) == 0 &&
               (effects.outbound_transitions & ~stream::out::transitions) == 0,
           "a change of state that its table does not list");
    world.coverage.inbound |= effects.inbound_transitions;
    world.coverage.outbound |= effects.outbound_transitions;
    each_transition(effects.inbound_transitions, effects.outbound_transitions,
                    [this](const char* direction, const char* from, const char* to) {
                        scheduler_.trace("%s: %s -> %s", direction, from, to);
                    });
    if (stream_->outbound().is<stream::out::Held>()) socket.room_in_doubt = true;
}

void Owner::apply(const stream::Effects& effects) {
    if ((effects.inbound_transitions | effects.outbound_transitions) != 0)
        note_transitions(effects);
    if (effects.failed_over) ++world.coverage.failovers;
    if (effects.error != 0) pending_error = effects.error;
    if (effects.expect_reset) expects_reset = true;
    if (effects.pin != Reason::none) pinned_ = true;
    expect(effects.pin != Reason::protocol_error, "the stream blames an honest peer");
    wake(effects.wake);
    world.medium->note_expectation(end, stream_->endpoint().expects_word());
    // On shared memory the peer wakes sleepers itself, whoever takes its messages in.
    const std::uint32_t events = stream_->endpoint().events();
    if (std::exchange(events_seen_, events) != events && world.on_rdma) wake(fabric::both_sides);
    // A change of an epoll registration reports what holds already.
    if (const std::uint32_t wanted = stream_->events_to_watch(); wanted != watched_)
        kernel.edges |= watched_ = wanted;
    if (tick_due_ == never && wants_tick()) tick_due_ = scheduler_.now() + tick_period;
}

void Owner::wake(unsigned sides) {
    if ((sides & fabric::readers) != 0) ++wakes_[0];
    if ((sides & fabric::writers) != 0) ++wakes_[1];
}

int Owner::take_error() {
    if (pending_error == 0 && !expects_reset) return 0;
    // If we hold an error, whatever the kernel has noted since is an echo of the same reset.
    const int noted = kernel.take_error();
    const int error = pending_error != 0 ? std::exchange(pending_error, 0) : noted;
    if (error != 0) expects_reset = false;
    return error == EPIPE ? ECONNRESET : error;
}

void Owner::release() {
    --holds_;
    tidy();
}

void Owner::leave_kernel(fabric::Side side) {
    --socket.calls_in_kernel.at(side - 1);
    if (stream_) step(event::News{});
    tidy();
}

void Owner::end_call() {
    --calls_;
    tidy();
}

void Owner::tidy() {
    if (stream_ && stream_->finished() && holds_ == 0) {
        scheduler_.trace("the stream ends");
        stream_.reset();
        world.medium->close(end, true);
        ++departures_;
        watched_ = 0;
        tick_due_ = deadline_ = never;
    }
    if (closed_ && !stream_ && calls_ == 0) socket.close();
}

// --- Handing back ---

void Owner::pin() {
    pinned_ = true;
    if (std::exchange(invited_to_meet_, false)) world.medium->close(end, true);
}

void Owner::set_deadline(Duration duration) {
    deadline_ = std::min(deadline_, scheduler_.now() + duration);
    step(event::Deadline{deadline_});
}

void Owner::begin_hand_back(Cause cause) {
    if (!stream_) return;
    scheduler_.trace("hand back, cause %d", static_cast<int>(cause));
    ++departures_;
    if (cause == Cause::moving || socket.other_holders) facts_.handed_on = true;
    step(event::HandBack{cause});
    set_deadline(closed_ ? lingering_deadline : hand_back_deadline);
    tidy();
}

void Owner::spill() {
    if (!stream_) return;
    ++departures_;
    facts_.handed_on = true;
    step(event::Spill{});
    tidy();
}

// The waiter drives the stream itself, as the product's does.
Task Owner::await_hand_back(bool hurried) {
    hold();
    const Instant until = scheduler_.now() + hand_back_deadline;
    deadline_ = std::min(deadline_, until);
    for (Duration nap = 100us; stream_; nap = std::min<Duration>(nap * 4, 2s)) {
        step(event::Tick{scheduler_.now()});
        if (hurried) step(event::Hurry{});
        if (scheduler_.now() >= until) step(event::GiveUp{});
        if (stream_->finished()) break;
        expect(scheduler_.now() < until + 100s, "a hand-back outlasts its deadline");
        co_await scheduler_.sleep(nap);
    }
    release();
    co_return 0;
}

Task Owner::hand_on(Cause cause, bool for_good) {
    if (for_good) pin();
    if (cause == Cause::closing) socket.other_holders = true;
    begin_hand_back(cause);
    if (stream_) co_await await_hand_back(false);
    co_return 0;
}

Task Owner::shut_down(bool reading, bool writing) {
    scheduler_.trace("shut down, reading %d, writing %d", reading, writing);
    pin();
    facts_.shut_reading = facts_.shut_reading || reading;
    facts_.shut_writing = facts_.shut_writing || writing;
    if (stream_) {
        step(event::ShutDown{reading, writing, std::exchange(waiting_send, nullptr),
                             scheduler_.now()});
        hold();
        while (reading && stream_->inbound().expects_filler()) {
            co_await scheduler_.sleep(10ms);
            step(event::News{});
        }
        if (stream_->outbound().fin_deferred()) writing = false;
        if (stream_->inbound().shut_deferred()) reading = false;
        --holds_;
    }
    scheduler_.preempt(true);
    if (reading || writing) kernel.shut_down(reading, writing);
    tidy();
    co_return 0;
}

void Owner::close() {
    scheduler_.trace("close, with %d calls under way", calls_);
    pin();
    closed_ = facts_.leaving = true;
    // With calls under way the socket lives on, and they may go on reading it.
    socket.other_holders = calls_ > 0;
    begin_hand_back(calls_ > 0 ? Cause::closing : Cause::last_close);
    tidy();
}

Task Owner::exit() {
    scheduler_.trace("exit");
    pin();
    facts_.leaving = true;
    socket.other_holders = calls_ > 0;
    begin_hand_back(Cause::closing);
    if (stream_) co_await await_hand_back(true);
    die(true);
    co_return 0;
}

void Owner::kill() {
    if (!process.alive) return;
    scheduler_.trace("%c is killed", 'A' + end);
    facts_.killed = facts_.leaving = true;
    // The guard is lifted just after the state has changed.
    facts_.killed_in_replay = stream_ && stream_->endpoint().source().stopped();
    die(false);
}

void Owner::die(bool orderly) {
    process.alive = false;
    pinned_ = closed_ = true;
    if (has_channel()) world.medium->close(end, orderly);
    socket.close();
}

// --- The service thread ---

bool Owner::wants_tick() {
    if (world.on_rdma && stream_->endpoint().wants_trim()) return true;
    return stream_->wants_tick() || (!stream_->finished() && !stream_->endpoint().greeted());
}

bool Owner::has_socket_events() const { return (kernel.edges & watched_) != 0; }

bool Owner::has_news_of_death() const {
    return stream_ && !told_of_death_ && !scheduler_.process(1 - end).alive &&
           world.medium->announces_death();
}

void Owner::tick() {
    tick_due_ = never;
    if (world.on_rdma) stream_->endpoint().trim();
    step(event::Tick{scheduler_.now()});
    if (stream_->endpoint().greeted() || scheduler_.now() < greeting_due_) return;
    step(event::HandBack{Cause::closing});
    set_deadline(0s);
}

Task Owner::serve() {
    while (!kernel.closed()) {
        const Instant due = tick_due_;
        co_await scheduler_.until(
            [this, due] {
                return process.service_rung || has_socket_events() || has_news_of_death() ||
                       (due == never && tick_due_ != never) || kernel.closed();
            },
            due, Scheduler::Timer::periodic);
        if (has_socket_events() && world.random.one_in(2)) {
            kernel.edges = 0;
            const std::uint32_t events = kernel.poll(watched_);
            if (world.random.one_in(4)) co_await scheduler_.yield();
            if (stream_ && events != 0) step(event::SocketEvents{events});
        } else if (has_news_of_death() && world.random.one_in(2)) {
            told_of_death_ = true;
            step(event::PeerDied{});
        } else if (std::exchange(process.service_rung, false)) {
            if (stream_) step(event::News{});
            // The arming has been used up, and only this thread has heard of it.
            if (world.on_rdma) wake(fabric::both_sides);
        } else if (scheduler_.now() >= tick_due_) {
            tick();
        }
        tidy();
    }
    co_return 0;
}

// --- Meeting ---

Task Owner::meet_and_prove() {
    for (;;) {
        co_await scheduler_.until([this] { return invited_to_meet_ || pinned_; });
        if (world.random.one_in(4)) co_await scheduler_.sleep(Duration{world.random.size(500'000)});
        if (!std::exchange(invited_to_meet_, false)) co_return 0;
        const stream::Setup setup{.policy = random_policy(world.random),
                                  .speaks_first = end == 0,
                                  .receive_buffer = kernel.buffers.receive,
                                  .if_channel_fails = Reason::peer_left};
        scheduler_.trace("a stream begins, mode %d", static_cast<int>(setup.policy.mode));
        stream_.emplace(world.medium->end(end), socket, setup);
        greeting_due_ = scheduler_.now() + greeting_deadline;
        events_seen_ = 0;
        step(event::News{});
        co_await prove();
    }
}

// A witness on another host vouches for the other end only once it has seen some bytes.
Task Owner::prove() {
    Random& random = world.random;
    if (world.on_rdma) {
        const bool holds = random.one_in(2);
        if (holds) step(event::Permit{false, Licence::hold});
        co_await scheduler_.until([this] { return !stream_ || stream_->endpoint().greeted(); });
        for (std::size_t left = holds ? random.below(8) : 0; left > 0 && stream_; --left) {
            co_await scheduler_.until(
                [this] { return !stream_ || stream_->outbound().unsent() > 0; },
                scheduler_.now() + 1ms);
            if (stream_) step(event::Release{random.size(100'000)});
        }
    }
    if (stream_ && random.one_in(3)) {
        // Each direction has a proof of its own.
        const bool inbound = random.one_in(2);
        const Licence so_far = world.on_rdma ? Licence::hold : Licence::none;
        step(event::Permit{inbound, inbound ? so_far : Licence::offload});
        co_await scheduler_.sleep(Duration{random.size(500'000)});
    }
    if (stream_) step(event::Permit{true, Licence::offload});
    tidy();
    co_return 0;
}

}  // namespace sdp::sim
