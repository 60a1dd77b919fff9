// Acting on a stream's effects, and following the proof of the other end.
#include "sdp/socket/offload.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "os/side_stack.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/runtime.h"
#include "sdp/socket/connection.h"
#include "sdp/stats/log.h"

namespace sdp {

namespace event = stream::event;

transfer::Policy policy_of(const config::Settings& settings, FabricKind fabric) {
    return {.mode = settings.mode,
            .srcavail_threshold = settings.srcavail_threshold,
            .sinkavail_threshold = settings.sinkavail_threshold,
            .shared_copy = settings.shared_copy,
            .registers = fabric == FabricKind::verbs};
}

Offload::Offload(Connection& connection, std::unique_ptr<Path> met)
    : path{std::move(met)},
      short_cut{path->short_cut},
      socket{connection, *path},
      stream{*path->channel,
             socket,
             {.policy = policy_of(connection.settings(), path->kind),
              .speaks_first = path->speaks_first,
              .receive_buffer = tcp::option<std::uint32_t>(connection.fd(), SOL_SOCKET, SO_RCVBUF),
              .if_channel_fails = path->if_channel_fails}},
      counters{connection.account.record()},
      connection_{connection},
      proof_{new (std::nothrow)
                 PeerProof{connection.fd(), stream.endpoint(), *path, connection.accepted(),
                           connection.syn, connection.experience}} {
    send_room::learn_limit();
    connection.watchers.attach(path.get());
    socket.watch(stream.events_to_watch());
    if (proof_) return;
    counters.blame(Reason::no_resources);
    step(event::GiveUp{});
}

Offload::~Offload() {
    connection_.watchers.attach(nullptr);
    connection_.traffic.count_ended(stream);
}

void Offload::act(const stream::Effects& effects) {
    apply(effects);
    if (proof_) [[unlikely]]
        follow_proof();
}

stream::Attempt Offload::act_on_attempt(const stream::Attempt& found) {
    using stream::Next;
    apply(stream.take_effects());
    if (!proof_) return found;
    const std::uint32_t changes = connection_.watchers.changes();
    follow_proof();
    // The proof has moved the stream on, so where to send or what to wait for is open again.
    const bool is_final =
        found.next == Next::finish || found.next == Next::ended || found.next == Next::bad_buffer;
    return is_final || connection_.watchers.changes() == changes ? found
                                                                 : stream::Attempt{Next::again};
}

void Offload::apply(const stream::Effects& effects) {
    Record& record = counters.record();
    record.sent.tcp += effects.replayed;
    record.received.tcp += effects.read_from_tcp;
    if (effects.error != 0) connection_.error.note(effects.error);
    if (effects.expect_reset) connection_.error.expect_reset(true);
    if (effects.was_reset) {
        log(log_warning, "descriptor {} is reset: its stream cannot go on ({})", connection_.fd(),
            describe(effects.pin).code);
    }
    if (effects.failed_over) counters.blame(Reason::rdma_failed);
    // The death of the other end takes the channel with it, a moment before TCP tells.
    if (counters.why_it_ended() == Reason::rdma_failed && stream.handed_back() &&
        (socket.poll(0) & POLLERR) != 0) {
        counters.blame_instead(Reason::peer_left);
    }
    if (effects.pin != Reason::none) connection_.mark_pinned(effects.pin);
    if (!stream.handed_back()) socket.watch(stream.events_to_watch());
    publish();
    counters.update(stream, *path, connection_.fd());
    if (effects.wake != 0) connection_.watchers.wake(static_cast<fabric::Side>(effects.wake));
    // Under SO_RCVLOWAT, the kernel does not announce the few bytes of a mark.
    const bool deaf =
        stream.inbound().is<stream::in::Resuming>() && connection_.blocking.low_mark > 1;
    if (stream.wants_tick() || deaf || (proof_ && proof_->awaits_answer())) request_tick();
}

void Offload::follow_proof() {
    os::on_side_stack([this] { weigh_evidence(); });
}

// Each step may take in more of the candidate's evidence.
void Offload::weigh_evidence() {
    transfer::Endpoint& endpoint = stream.endpoint();
    const int fd = connection_.fd();
    for (std::uint32_t seen = endpoint.events() - 1;
         std::exchange(seen, endpoint.events()) != endpoint.events();) {
        if (endpoint.fault() != transfer::Fault::none || stream.handed_back()) {
            // Its stop may have overtaken its verdict.
            const Reason refusal = proof_->last_word();
            if (refusal != Reason::none) connection_.mark_pinned(refusal);
            return proof_.reset();
        }
        std::size_t count = 0;
        if (auto* remote = proof_->witness<RemoteWitness>()) {
            if (stream.outbound().is<stream::out::Held>()) {
                count =
                    remote->may_release(fd, endpoint, endpoint.source().replay_left(), os::now());
            } else {
                remote->stop_asking();
            }
        }
        proof_->advance(fd);
        const Reason failure = proof_->failure(os::now());
        if (failure != Reason::none) {
            if (proof_->refused()) connection_.mark_pinned(failure);
            counters.blame(failure);
            proof_.reset();
            apply(stream.step(event::HandBack{stream::Cause::moving}));
            const Instant now = os::now();
            return apply(
                stream.step(event::Deadline{endpoint.greeted() ? now + hand_back_deadline : now}));
        }
        apply(stream.step(proof_->permit()));
        if (proof_->permit().outbound == stream::Licence::offload) return proof_.reset();
        if (count > 0) apply(stream.step(event::Release{count}));
        if (!stream.outbound().is<stream::out::Held>()) continue;
        const Instant again = proof_->witness<RemoteWitness>()->ask(
            fd, endpoint, endpoint.source().replay_left(), os::now());
        the_runtime->call_at(again, connection_.cookie());
        if (proof_->awaits_answer()) request_tick();
    }
}

bool Offload::path_needs_watching() {
    transfer::Endpoint& endpoint = stream.endpoint();
    return path->line != nullptr && endpoint.fault() == transfer::Fault::none &&
           (path->wants_tick() || endpoint.expects_word());
}

void Offload::publish() {
    transfer::Endpoint& endpoint = stream.endpoint();
    if (counters.count_bytes(endpoint, path->channel->counters()))
        counters.update(stream, *path, connection_.fd());
    if (next_tick_ == never && (endpoint.wants_trim() || path_needs_watching())) [[unlikely]]
        request_tick();
    if (std::exchange(events_seen_, endpoint.events()) != endpoint.events())
        connection_.watchers.pass_on_news();
}

// Event loops ask this far more often than anything happens.
stream::Readiness Offload::readiness(std::uint32_t wanted) {
    const stream::Readiness found = stream.readiness(wanted, connection_.blocking.low_mark);
    if (!stream.steady() || stream.has_effects()) [[unlikely]] {
        act(stream.take_effects());
    } else if (stream.endpoint().events() != events_seen_) {
        publish();
    }
    return found;
}

void Offload::stamp(Activity& activity) {
    if (activity.stamp(os::now())) request_tick();
    // A pool's connections may never close.
    if (connection_.schedule.owes_life() && connection_.traffic.calls() >= Experience::longest_life)
        connection_.tell_life();
}

void Offload::request_tick() {
    if (next_tick_ != never) return;
    const Instant when = runtime::coarsely(os::now() + shortest_tick);
    if (the_runtime->call_at(when, connection_.cookie())) next_tick_ = when;
}

void Offload::on_timer() {
    const Instant now = os::now();
    if (now < next_tick_) return step(event::News{});
    next_tick_ = never;
    stream.endpoint().trim();
    for (const fabric::Side side : {fabric::readers, fabric::writers}) {
        if (connection_.traffic.activity(side).on_tick(now) && !stream.handed_back())
            request_tick();
    }
    step(event::Tick{now});
    const Reason stall = stalls_.at_tick(stream, connection_.fd());
    if (stall == Reason::none) return;
    spill(stall);
    // Where a stop needs an answer, the kernel may never get the bytes to time out on.
    const std::chrono::milliseconds user_timeout{
        tcp::option<int>(connection_.fd(), IPPROTO_TCP, TCP_USER_TIMEOUT)};
    if (user_timeout.count() > 0 && !stream.outbound().in_kernel())
        step(event::Deadline{now + user_timeout});
}

bool Offload::spills(bool gives_up) {
    const Reason stall = stalls_.at_full_window(stream, connection_.fd(), gives_up);
    stall != Reason::none ? spill(stall) : publish();
    return stall != Reason::none;
}

void Offload::spill(Reason reason) {
    counters.blame(reason);
    step(event::Spill{});
}

}  // namespace sdp
