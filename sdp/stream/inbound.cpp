// Inviting, crossing the seam, and waiting for a replay.
#include "sdp/stream/inbound.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

namespace sdp::stream {

using namespace in;  // NOLINT(google-build-using-namespace)
using Awaits = Draining::Awaits;
using Replay = transfer::Custody::Replay;

std::uint64_t Inbound::tcp_read() const {
    if (const auto* state = machine_.as<Invited>()) return state->tcp_read;
    if (const auto* state = machine_.as<OnSdp>()) return state->tcp_read;
    if (const auto* state = machine_.as<Draining>()) return state->tcp_read;
    return 0;
}

void Inbound::count_tcp_read(std::size_t count) {
    if (auto* state = machine_.as<Invited>()) state->tcp_read += count;
    if (auto* state = machine_.as<OnSdp>()) state->tcp_read += count;
    if (auto* state = machine_.as<Draining>()) state->tcp_read += count;
    take_promise();
    // The kernel forgets its event once TCP is empty, and the peer rang for the rest long ago.
    if (!reads_channel()) return;
    scene_.wake(fabric::readers);
    welcome_filler();
}

void Inbound::welcome_filler() {
    if (reads_channel() && !scene_.tcp_ended) scene_.endpoint.custody().welcome_filler();
}

void Inbound::refuse_filler() {
    if (!reads_channel() || !scene_.endpoint.custody().refuse_filler()) return;
    // Its sender has stopped both directions first.
    scene_.endpoint.poll();
    if (!scene_.endpoint.sink().stopped()) return scene_.fail(Reason::protocol_error);
    enter(Draining{.tcp_read = tcp_read(), .filler = true});
}

void Inbound::shut_down(bool fin_sent) {
    if (scene_.endpoint.custody().outlives_source()) return refuse_filler();
    // Nothing of the channel's is consumed then, so no mark will come.
    if (is<Invited>() || (is<OnSdp>() && !reads_channel())) stop(Cause::moving, fin_sent);
    if (auto* state = machine_.as<OnSdp>()) state->then_shut = true;
    if (auto* state = machine_.as<Resuming>()) state->then_shut = true;
}

void Inbound::leave(State next) {
    const bool shut = shut_deferred();
    enter(next);
    if (shut) scene_.socket.shut_reading();
}

void Inbound::drain(Draining next) {
    if (scene_.endpoint.sink().first_byte_for_mark())
        return enter(Resuming{.promised = next.promised, .then_shut = shut_deferred()});
    next.filler =
        expects_filler() || (reads_channel() && scene_.endpoint.custody().refuse_filler());
    leave(next);
}

bool Inbound::drop_filler() {
    const iovec nowhere{nullptr, 1};
    const long got = scene_.socket.receive({&nowhere, 1}, 1, MSG_TRUNC);
    if (got == -EAGAIN) return false;
    // After SHUT_RD a read gives end-of-file, and yet it may still arrive.
    if (got == 0 && (!scene_.socket.peer_has_finished() || scene_.socket.bytes_unread() > 0))
        return false;
    if (got < 0) scene_.effects.error = static_cast<int>(-got);
    machine_.as<Draining>()->filler = false;
    return true;
}

void Inbound::permit() {
    if (auto* state = machine_.as<OnTcp>()) state->may_invite = true;
}

// A thread inside a kernel read or poll would never notice bytes that go another way.
void Inbound::invite() {
    if (scene_.channel_failed() || !scene_.socket.divert(fabric::readers)) return;
    const std::optional<std::uint64_t> read = scene_.socket.bytes_read();
    if (!read) return;
    scene_.endpoint.sink().invite();
    enter(Invited{*read});
}

void Inbound::advance(bool fin_sent) {
    transfer::Sink& sink = scene_.endpoint.sink();
    if (sink.stopped() && (is<OnTcp>() || is<Invited>() || is<OnSdp>())) {
        // A stopped sink forgets advertisements, and its own copy of the unread bytes.
        const auto* state = machine_.as<OnSdp>();
        const bool promised = state && (sink.unread() > 0 || state->reported > sink.delivered());
        drain({.tcp_read = tcp_read(), .promised = promised});
    }
    if (const auto* state = machine_.as<OnTcp>(); state && state->may_invite && !scene_.tcp_ended)
        invite();
    if (is<Invited>() && sink.seam() && *sink.seam() < tcp_read()) {
        if (scene_.endpoint.custody().outlives_source()) return scene_.fail(Reason::protocol_error);
        // The source has lost the channel, and its replay has overtaken word of the seam.
        scene_.fail_over();
        drain({.tcp_read = tcp_read()});
    }
    if (is<Invited>() && sink.seam()) {
        enter(OnSdp{.tcp_read = tcp_read(), .seam = *sink.seam()});
        welcome_filler();
    }
    if (scene_.peer_gone) sink.forget_advert();
    // The peer died without a word, and all that it sent has been read.
    if (scene_.tcp_ended && !sink.stopped() && sink.available() == 0)
        stop(Cause::closing, fin_sent);
    if (const auto* state = machine_.as<OnSdp>();
        state && state->stops_once_read && sink.available() == 0)
        stop(Cause::moving, fin_sent);
    if (const auto* state = machine_.as<Draining>(); state && !state->filler && sink.settled()) {
        if (state->awaits == Awaits::nothing ||
            scene_.endpoint.custody().replay() == Replay::assured)
            enter(HandedBack{state->promised});
    }
    if (is<Resuming>()) resume();
    if (is<Leftovers>() && sink.unread() == 0) enter(HandedBack{});
}

void Inbound::stop(Cause cause, bool fin_sent) {
    const auto* draining = machine_.as<Draining>();
    if (is<HandedBack>() || (draining != nullptr && draining->awaits != Awaits::replay)) return;
    if (!is<Resuming>()) stop_sink(cause, fin_sent);
    if (auto* state = machine_.as<Resuming>(); state && cause == Cause::last_close)
        state->forsaken = true;
}

void Inbound::stop_sink(Cause cause, bool fin_sent) {
    const auto* draining = machine_.as<Draining>();
    // After our FIN, TCP gives the peer end-of-file even if a reset follows.
    scene_.endpoint.sink().stop(cause != Cause::moving && !fin_sent);
    scene_.endpoint.poll();
    // Unless this is the last close, someone else may go on reading the socket.
    const bool missing = unread_in_channel() > 0 && cause != Cause::last_close;
    if (missing && source_left_bytes()) return scene_.fail(Reason::peer_left);
    const bool has_heir = cause == Cause::moving || scene_.socket.has_other_holders();
    drain({.tcp_read = tcp_read(),
           .awaits = missing && has_heir ? Awaits::replay_for_heir : Awaits::nothing,
           .promised = draining != nullptr && draining->promised});
}

void Inbound::stop_once_read(bool fin_sent) {
    if (auto* state = machine_.as<OnSdp>()) state->stops_once_read = true;
    if (is<OnTcp>() || is<Invited>()) stop(Cause::moving, fin_sent);
}

// While draining, the channel still holds what has since been read from the replay.
std::size_t Inbound::unread_in_channel(std::size_t in_tcp) const {
    const transfer::Sink& sink = scene_.endpoint.sink();
    if (is<HandedBack>() || !sink.seam()) return 0;
    if (is<Leftovers>() || !sink.stopped()) return sink.available();
    const std::uint64_t reached = tcp_read() + in_tcp;
    const std::uint64_t replayed = reached - std::min(reached, *sink.seam());
    return sink.unread() - std::min<std::uint64_t>(sink.unread(), replayed);
}

std::size_t Inbound::readable(std::size_t in_tcp) const {
    if (expects_filler() || is<Resuming>()) return 0;
    if (is<OnSdp>()) return in_tcp < tcp_left() ? in_tcp : tcp_left() + unread_in_channel();
    if (!is<Draining>()) return in_tcp + unread_in_channel();
    // What is still to be replayed has not arrived yet; what never will be follows TCP's end.
    return in_tcp + (leftovers_follow(in_tcp) ? unread_in_channel(in_tcp) : 0);
}

// Whether TCP has ended short, and the channel's bytes come next after `in_tcp` more.
bool Inbound::leftovers_follow(std::size_t in_tcp) const {
    const auto* state = machine_.as<Draining>();
    const std::optional<std::uint64_t>& seam = scene_.endpoint.sink().seam();
    if (state == nullptr || state->awaits != Awaits::replay || !seam) return false;
    // After SHUT_RD alone a read gives end-of-file, and yet a replay may still arrive.
    return state->tcp_read + in_tcp >= *seam &&
           (scene_.socket.peer_has_finished() || scene_.socket.poll(0) != 0) &&
           scene_.endpoint.custody().replay() != Replay::assured;
}

// Whether the source has gone without replaying everything.
bool Inbound::source_left_bytes() const {
    // Read in this order, because a source says that it has replayed before it sends its FIN.
    const bool gone = scene_.peer_gone || scene_.socket.peer_has_finished();
    const Replay replay = scene_.endpoint.custody().replay();
    return replay == Replay::abandoned || (gone && replay != Replay::assured);
}

bool Inbound::awaits_replay_for_heir() const {
    const auto* state = machine_.as<Draining>();
    return state != nullptr && state->awaits == Awaits::replay_for_heir;
}

bool Inbound::replay_could_vanish() const {
    return awaits_replay_for_heir() && scene_.endpoint.custody().replay() == Replay::unsure;
}

// The source replays in its own time, and needs nothing more from us. But if it has gone, bytes
// that only we could have read would be missing from the stream.
void Inbound::stop_awaiting_replay() {
    if (!awaits_replay_for_heir()) return;
    machine_.as<Draining>()->awaits = Awaits::nothing;
    if (source_left_bytes()) scene_.fail(Reason::peer_left);
}

void Inbound::stop_awaiting_replay_if_safe() {
    if (!replay_could_vanish() || source_left_bytes()) stop_awaiting_replay();
}

void Inbound::reach_tcp_end(bool fin_sent) {
    transfer::Sink& sink = scene_.endpoint.sink();
    stop_awaiting_replay();
    // TCP was reset before the seam, so what lies beyond it does not follow on.
    if (is<OnSdp>() && tcp_left() > 0) return stop(Cause::last_close, fin_sent);
    // TCP is looked at again, because more of the replay may have come after a read under SHUT_RD.
    if (leftovers_follow(0) && scene_.socket.bytes_unread() == 0) {
        sink.skip_leftovers(tcp_read() - *sink.seam());
        enter(Leftovers{});
    }
}

void Inbound::promise() {
    const transfer::Sink& sink = scene_.endpoint.sink();
    if (auto* state = machine_.as<OnSdp>()) state->reported = sink.delivered() + sink.available();
}

bool Inbound::take_promise() {
    if (auto* state = machine_.as<Draining>()) return std::exchange(state->promised, false);
    if (auto* state = machine_.as<Resuming>()) return std::exchange(state->promised, false);
    auto* state = machine_.as<HandedBack>();
    return state != nullptr && std::exchange(state->promised, false);
}

bool Inbound::sound() const {
    const transfer::Sink& sink = scene_.endpoint.sink();
    if (is<OnTcp>()) return !sink.invited();
    if (is<Invited>()) return sink.invited();
    if (const auto* state = machine_.as<OnSdp>())
        return sink.seam() == state->seam && state->tcp_read <= state->seam;
    return sink.stopped();
}

}  // namespace sdp::stream
