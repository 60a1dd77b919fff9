// Events, and what concerns both directions: handing back, giving up, and faults.
#include "sdp/stream/stream.h"

#include <poll.h>

#include <cerrno>

namespace sdp::stream {

using transfer::Fault;

Stream::Stream(fabric::Channel& channel, KernelSocket& socket, const Setup& setup)
    : if_channel_fails_{setup.if_channel_fails},
      scene_{.socket = socket,
             .endpoint = transfer::Endpoint{channel, setup.policy, setup.speaks_first,
                                            setup.receive_buffer}} {}

Effects Stream::step(const Event& event) {
    if (scene_.endpoint.fault() != Fault::disconnected) {
        std::visit([this](const auto& each) { on(each); }, event);
        advance();
    }
    return take_effects();
}

void Stream::advance() {
    transfer::Endpoint& endpoint = scene_.endpoint;
    if (endpoint.fault() == Fault::disconnected) return;
    if (scene_.failure == Reason::none) {
        endpoint.poll();
        inbound_.advance(outbound_.shut());
    }
    if (scene_.failure == Reason::none) outbound_.advance();
    // It stands in for a guard, so it stays until our own replay is over or guarded.
    if (inbound_.expects_filler() && (outbound_.in_kernel() || endpoint.source().replay_ready()) &&
        scene_.failure == Reason::none && inbound_.drop_filler()) {
        inbound_.advance(outbound_.shut());
    }
    if (scene_.failure == Reason::none && endpoint.fault() != Fault::none) follow_fault();
    if (!inbound_.sound() || !outbound_.sound()) {
        assert(scene_.failure != Reason::none && "a direction's state disagrees with its half");
        scene_.fail(Reason::protocol_error);
    }
    if (scene_.failure != Reason::none) reset();
    steady_ = inbound_.is<in::OnSdp>() && outbound_.steady() && !scene_.tcp_ended;
    if ((scene_.effects.inbound_transitions | scene_.effects.outbound_transitions) != 0)
        announce_change();
}

void Stream::announce_change() {
    ++epoch_;
    scene_.wake(fabric::both_sides);
}

void Stream::go_on_without_channel() {
    scene_.fail_over();
    if (scene_.failure == Reason::none) inbound_.advance(outbound_.shut());
    if (scene_.failure == Reason::none) outbound_.advance();
    if (scene_.failure != Reason::none) return;
    if (inbound_.forsaken() && outbound_.is<out::HandedBack>()) {
        if (resets_on_close_ || scene_.socket.program_wants_reset()) {
            inbound_.end();
        } else if (!outbound_.shut()) {
            // An idle peer may have seen no sign of the failure, and would never send its mark.
            outbound_.shut_down();
            scene_.socket.send_fin();
        }
    }
    if (handed_back()) disconnect();
}

void Stream::follow_fault() {
    transfer::Endpoint& endpoint = scene_.endpoint;
    if (endpoint.must_fail_over()) return go_on_without_channel();
    if (outbound_.is<out::Held>()) {
        endpoint.source().stop(false);
        outbound_.advance();
    }
    const bool inbound_safe = !endpoint.sink().invited() || inbound_.is<in::HandedBack>();
    // Once it is known what the sink has consumed, the replay has no need of the channel.
    if (inbound_safe && outbound_.is<out::Replaying>() && endpoint.source().replay_ready()) return;
    const Fault fault = endpoint.fault();
    if (fault == Fault::version) scene_.effects.pin = Reason::version;
    if (inbound_safe && outbound_.in_kernel()) return disconnect();
    scene_.fail(fault == Fault::memory     ? Reason::no_resources
                : fault == Fault::protocol ? Reason::protocol_error
                                           : if_channel_fails_);
}

void Stream::reset() {
    scene_.socket.reset();
    // A connection that was over already gets no new error, and its reader would see end-of-file.
    // An old one may be EPIPE, which says that all has arrived.
    scene_.effects.expect_reset = true;
    if ((scene_.socket.poll(0) & POLLERR) == 0) scene_.effects.error = ECONNRESET;
    scene_.effects.pin = scene_.failure;
    scene_.effects.was_reset = true;
    disconnect();
}

void Stream::disconnect() {
    scene_.endpoint.disconnect();
    inbound_.end();
    outbound_.end();
    announce_change();
}

void Stream::on(event::Permit permit) {
    if (permit.inbound) inbound_.permit();
    outbound_.permit(permit.outbound);
}

void Stream::on(event::SocketEvents socket_events) {
    constexpr std::uint32_t endings = POLLRDHUP | POLLERR | POLLHUP;
    KernelSocket& socket = scene_.socket;
    std::uint32_t events = socket_events.events;
    // The event may be older than this stream, or than this connection.
    if ((events & endings) != 0) events = socket.poll(POLLIN | POLLRDHUP);
    const std::size_t in_tcp = (events & POLLIN) != 0 ? socket.bytes_unread() : 0;
    const bool finished = (events & endings) != 0 && socket.peer_has_finished();
    scene_.endpoint.poll();
    const bool source_stopped = scene_.endpoint.sink().stopped();
    if ((events & endings) != 0) {
        scene_.tcp_ended = true;
        // A peer that only shuts down its sending says so first. But its later death would not show
        // on TCP, so sending may go on only if there is another way to learn of that.
        const bool may_be_dead = finished && (!source_stopped || !socket.watches_peer());
        if ((events & (POLLERR | POLLHUP)) != 0 || may_be_dead) scene_.peer_gone = true;
        announce_change();
    }
    if (!source_stopped && in_tcp > inbound_.tcp_left()) inbound_.on_bytes_behind_seam();
}

void Stream::on(event::PeerDied /*unused*/) {
    scene_.peer_gone = true;
    scene_.wake(fabric::both_sides);
}

void Stream::on(event::HandBack hand_back) {
    transfer::Endpoint& endpoint = scene_.endpoint;
    endpoint.poll();
    const bool unread = inbound_.unread_in_channel() > 0;
    if (!outbound_.stop(hand_back.cause != Cause::moving)) return;
    if (hand_back.cause == Cause::last_close && unread) {
        // As the kernel does when it is closed on unread bytes.
        endpoint.custody().tell_reset();
        scene_.socket.reset_on_close();
        resets_on_close_ = true;
    }
    inbound_.stop(hand_back.cause, outbound_.shut());
    advance();
    // A reset drops what the socket holds, so it need not wait for room either.
    const bool waits_for_room = outbound_.is<out::Replaying>() && endpoint.source().replay_ready();
    if (hand_back.cause == Cause::last_close && waits_for_room &&
        (resets_on_close_ || scene_.socket.program_wants_reset())) {
        on(event::GiveUp{});
    }
    // The socket's own FIN or reset is about to wake the peer's runtime.
    if (hand_back.cause == Cause::last_close && finished() && !outbound_.shut())
        endpoint.custody().announce_stops(true);
}

void Stream::on(event::Spill /*unused*/) {
    advance();
    if (outbound_.stop(false)) inbound_.stop_once_read(outbound_.shut());
}

void Stream::on(const event::ShutDown& shut_down) {
    transfer::Source& source = scene_.endpoint.source();
    if (shut_down.reading) {
        scene_.tcp_ended = true;
        inbound_.shut_down(outbound_.shut());
    }
    announce_change();
    if (!shut_down.writing) return;
    if (transfer::SendCall* call = shut_down.waiting;
        call != nullptr && !source.stopped() && source.settle(*call)) {
        call->copy_only = true;
        if (!call->bytes.empty()) scene_.endpoint.send(*call, shut_down.now);
    }
    if (!outbound_.stop(true)) return;
    outbound_.advance();
    outbound_.shut_down();
}

// A peer that is slow to answer may be stopped, and must not hold the program up.
void Stream::stop_awaiting_replay_if_safe() {
    const bool secured = inbound_.replay_could_vanish() && outbound_.leave_bytes_unread();
    secured ? inbound_.stop_awaiting_replay() : inbound_.stop_awaiting_replay_if_safe();
}

void Stream::on(event::Tick tick) {
    if (tick.now >= deadline_) return on(event::GiveUp{});
    stop_awaiting_replay_if_safe();
}

void Stream::on(event::Hurry /*unused*/) {
    advance();
    if (scene_.endpoint.custody().can_abandon()) outbound_.abandon_replay(resets_on_close_);
    inbound_.stop_awaiting_replay_if_safe();
}

void Stream::on(event::GiveUp give_up) {
    transfer::Endpoint& endpoint = scene_.endpoint;
    advance();
    if (finished()) return;
    if (!endpoint.custody().outlives_source()) return give_up_on_answers();
    outbound_.abandon_replay(resets_on_close_);
    stop_awaiting_replay_if_safe();
    if (inbound_.expects_filler()) scene_.fail(Reason::peer_left);
    if (inbound_.replay_could_vanish() && !give_up.trusts_peer) scene_.fail(Reason::peer_left);
    inbound_.stop_awaiting_replay();
    const bool at_stake = endpoint.source().opened() || endpoint.source().replay_left() > 0 ||
                          endpoint.sink().invited();
    if (!at_stake) return disconnect();
    // Only a buffer that the peer is writing can be left to wait for.
    if (!outbound_.is<out::HandedBack>()) scene_.fail(Reason::peer_left);
}

void Stream::give_up_on_answers() {
    scene_.fail_over();
    advance();
    // If the mark comes after all, the kernel answers it with a reset.
    if (inbound_.forsaken()) inbound_.end();
    if (!handed_back()) scene_.fail(Reason::peer_left);
}

std::uint32_t Stream::events_to_watch() const {
    const bool needs_room = outbound_.is<out::Replaying>() || outbound_.is<out::Held>();
    const bool watches_bytes =
        inbound_.is<in::OnSdp>() || inbound_.is<in::Resuming>() || inbound_.expects_filler();
    return POLLRDHUP | (watches_bytes ? POLLIN : 0) | (needs_room ? POLLOUT : 0);
}

// Nothing announces that the reader has taken a backlog, or that memory for a replay is free again.
bool Stream::wants_tick() const {
    const bool has_backlog = outbound_.is<out::OnSdp>() && !outbound_.steady();
    const bool holds_bytes = outbound_.is<out::Held>() && outbound_.unsent() > 0;
    return !finished() && (deadline_ != never || inbound_.awaits_replay_for_heir() || has_backlog ||
                           holds_bytes || outbound_.is<out::Replaying>());
}

}  // namespace sdp::stream
