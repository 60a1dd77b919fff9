// The waits around a hand-back.
#include "sdp/socket/hand_back.h"

#include "os/nap.h"
#include "sdp/events/wait.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"

namespace sdp::hand_back {
namespace {

namespace event = stream::event;

// Waits for what no signal may cut short and nothing announces. Its naps begin short, since the
// peer is usually quick, and grow so that a long wait costs little.
template <class Done>
void nap_until(Connection& connection, Done done) {
    struct {
        Connection& connection;
        Done& done;
        Duration nap = std::chrono::microseconds{100};

        Found look(Look /*how*/) { return done(os::now()) ? Found::all : Found::nothing; }
        bool spin(Spin& /*spin*/) { return false; }
        void sleep() {
            const Duration length = nap;
            nap = std::min<Duration>(nap * 2, std::chrono::milliseconds{10});
            const os::Unlocked unlocked{connection.mutex};
            os::nap(length);
            the_runtime->attend_within_call();
        }
    } waiter{connection, done};
    wait(waiter);
}

// Closing or using a descriptor here would hit the child's copy, so the parent's own threads do the
// work: its service thread now, or its next call.
void begin_pin_from_vfork_child(Connection& connection, Grounds reason) {
    connection.share.relatives.pin(reason);
    if (connection.pinned == Reason::none) {
        connection.account.record().show(connection.pinned = reason);
        if (connection.offload) connection.offload->counters.blame(reason);
    }
    connection.schedule.end_at_next_call();
    if (connection.offload) os::Bell::ring(the_runtime->bell(), connection.cookie());
}

void await_from_vfork_child(Connection& connection, Instant began) {
    Sharing& share = connection.share;
    if (!connection.offload && !share.relatives.is_user())
        static_cast<void>(share.relatives.take_over(connection.mutex, connection.cookie(), began));
    static_cast<void>(share.lease.join(connection.mutex, began));
    const Instant until = began + take_over_deadline;
    nap_until(connection, [&](Instant now) { return !connection.managed() || now >= until; });
}

bool gives_away(Grounds grounds) {
    return grounds == Reason::exec || grounds.trigger == Trigger::scm_rights;
}

// The next holder may adopt the socket, so from now on this process must say when it uses it.
void give_away(Connection& connection, Grounds grounds, Instant began) {
    Sharing& share = connection.share;
    share.lease.begin(connection.descriptors, connection.cookie());
    const bool unheeded = process::in_vfork_child() && share.watches() && share.lease.must_join();
    if (!share.relatives.give_away() || unheeded) share.lease.bar();
    if (process::in_vfork_child()) return;
    if (const auto stamp = connection.syn.known_stamp()) share.lease.hand_on_stamp(*stamp);
    // After exec it stays present on behalf of the new program, which may lack the library.
    const bool stays = grounds.trigger == Trigger::exec;
    if (stays) share.lease.before_exec();
    if (!share.watches()) share.lease.leave();
    if (stays || share.watches()) connection.use(began);
}

}  // namespace

void let_reader_catch_up(Connection& connection) {
    constexpr Duration stalled = std::chrono::microseconds{30};
    constexpr Duration longest = std::chrono::milliseconds{1};
    stream::Stream& stream = connection.offload->stream;
    if (!stream.outbound().is<stream::out::OnSdp>() || connection.settings().spin_us == 0) return;
    // Only taking in messages would show that progress, and this loop takes in none.
    if (stream.endpoint().custody().progress_comes_by_message()) return;
    transfer::Source& source = stream.endpoint().source();
    std::size_t left = source.outstanding();
    if (left < transfer::min_window) return;
    const Instant began = os::now();
    for (Instant moved = began, now = began;
         left > 0 && now - moved < stalled && now - began < longest;) {
        os::relax();
        now = os::now();
        if (std::exchange(left, source.outstanding()) != left) moved = now;
    }
}

void begin(Connection& connection, stream::Cause cause) {
    if (!connection.offload) return;
    if (cause != stream::Cause::moving) let_reader_catch_up(connection);
    connection.offload->step(event::HandBack{cause});
}

void await(Connection& connection, Instant began, Duration longest, bool in_a_hurry) {
    Offload* offload = connection.offload.get();
    if (offload == nullptr) return;
    const Held held{connection, true};
    const Instant courtesy_ends = began + courtesy_wait;
    const Instant until = began + longest;
    nap_until(connection, [&](Instant now) {
        offload->step(now >= until           ? stream::Event{event::GiveUp{}}
                      : in_a_hurry           ? stream::Event{event::Hurry{}}
                      : now >= courtesy_ends ? stream::Event{event::Tick{now}}
                                             : stream::Event{event::News{}});
        return offload->stream.handed_back();
    });
    // Other threads may keep the channel for a moment yet, but the kernel's view is whole already.
    connection.watchers.return_to_kernel();
    connection.share.give_up_claim();
}

void await_outbound(Connection& connection) {
    Offload& offload = *connection.offload;
    const Held held{connection, true};
    const Instant until = os::now() + hand_back_deadline;
    nap_until(connection, [&](Instant now) {
        offload.step(event::News{});
        return offload.stream.outbound().in_kernel() || now >= until;
    });
}

void await_filler(Connection& connection) {
    Offload& offload = *connection.offload;
    if (!offload.stream.inbound().expects_filler()) return;
    const Held held{connection, true};
    const Instant until = os::now() + hand_back_deadline;
    nap_until(connection, [&](Instant now) {
        offload.step(event::News{});
        return !offload.stream.inbound().expects_filler() || now >= until;
    });
}

void begin_pin(Connection& connection, Grounds reason) {
    if (connection.role == Role::listener) return;
    if (!process::filtered()) connection.account.share(connection.fd());
    if (process::in_vfork_child()) return begin_pin_from_vfork_child(connection, reason);
    connection.share.relatives.pin(reason);
    connection.mark_pinned(reason);
    if (!gives_away(reason)) connection.share.note_unseen_use();
    // Whoever gets the socket next may not have the library to hide that.
    connection.syn.stop_keeping(connection.fd());
    connection.share.relatives.ask(connection.cookie());
    begin(connection, stream::Cause::moving);
}

void pin(Connection& connection, Grounds reason, Instant began) {
    if (connection.role == Role::listener) return;
    begin_pin(connection, reason);
    const Held held{connection};
    if (process::in_vfork_child()) {
        await_from_vfork_child(connection, began);
    } else {
        connection.use(began);
        await(connection, began, hand_back_deadline, false);
    }
    if (process::filtered()) return;
    connection.tls.keep_promise(connection.fd());
    if (gives_away(reason)) give_away(connection, reason, began);
}

void before_send_buffer_change(Connection& connection) {
    if (connection.connected()) connection.use();
    if (!connection.offload || connection.offload->stream.outbound().in_kernel()) return;
    Offload& offload = *connection.offload;
    const std::size_t at_stake =
        std::max(offload.stream.endpoint().source().outstanding(), transfer::min_window);
    if (at_stake <= send_room::assured_at_any_size(connection.fd())) return;
    offload.counters.blame(Trigger::so_sndbuf);
    begin(connection, stream::Cause::moving);
    await_outbound(connection);
}

}  // namespace sdp::hand_back
