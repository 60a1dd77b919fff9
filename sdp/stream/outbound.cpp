// Opening the seam, sizing the window, and replaying.
#include "sdp/stream/outbound.h"

#include <poll.h>

#include <cerrno>

namespace sdp::stream {

using namespace out;  // NOLINT(google-build-using-namespace)
using transfer::ResumeMark;

void Outbound::permit(Licence licence) {
    if (auto* state = machine_.as<OnTcp>()) state->licence = licence;
    if (auto* state = machine_.as<Held>()) state->proven = licence == Licence::offload;
}

std::size_t* Outbound::backlog() {
    if (auto* state = machine_.as<Held>()) return &state->backlog;
    auto* state = machine_.as<OnSdp>();
    return state != nullptr ? &state->backlog : nullptr;
}

// For the bytes of a replay.
std::size_t Outbound::assured_room() {
    const std::size_t room = scene_.socket.assured_room();
    return scene_.endpoint.custody().outlives_source() ? room
                                                       : room - std::min(room, ResumeMark::size);
}

// The backlog, if the source may accept the application's bytes from now on.
std::optional<std::size_t> Outbound::take_over() {
    KernelSocket& socket = scene_.socket;
    // A full socket could not take back even the smallest window.
    if (!socket.divert(fabric::writers) || socket.poll(POLLOUT) != POLLOUT ||
        assured_room() < transfer::min_window) {
        return std::nullopt;
    }
    const std::size_t backlog = socket.bytes_unacknowledged();
    if (backlog > 0) socket.push();
    return backlog;
}

void Outbound::leave_tcp(Licence licence) {
    transfer::Source& source = scene_.endpoint.source();
    if (licence == Licence::none || (licence == Licence::offload && !source.invited())) return;
    if (scene_.channel_failed()) return;
    const std::optional<std::size_t> backlog = take_over();
    const std::optional<std::uint64_t> seam =
        backlog ? scene_.socket.bytes_written() : std::nullopt;
    if (!seam) return;
    // Bytes that were accepted would die with us, and the peer must not take that for the end.
    if (!scene_.endpoint.custody().outlives_source()) scene_.socket.guard(true);
    if (licence == Licence::offload) source.open(*seam);
    enter(licence == Licence::offload ? State{OnSdp{*backlog}} : State{Held{*backlog}});
    size_window();
}

// About what TCP would take before it blocked, but no more than it is sure to take in a replay.
void Outbound::size_window() {
    if (backlog() == nullptr) return;
    transfer::Source& source = scene_.endpoint.source();
    const std::size_t usual =
        scene_.socket.usual_room() + scene_.endpoint.peer_receive_buffer() / 2;
    const std::size_t before = source.window();
    const std::size_t wanted = usual - std::min(usual, *backlog());
    if (auto* state = machine_.as<OnSdp>()) state->tcp_would_take = wanted;
    const std::size_t assured = assured_room();
    // A socket's buffers grow only with TCP's own traffic.
    const bool grows = is<OnSdp>() && scene_.endpoint.custody().progress_comes_by_message() &&
                       scene_.socket.room_tunes_itself();
    source.set_window(std::min(wanted, assured), grows ? assured : 0);
    if (source.window() > before) scene_.wake(fabric::writers);
}

void Outbound::advance() {
    transfer::Source& source = scene_.endpoint.source();
    if (scene_.peer_gone) source.stop(false);
    // The sink may be unable to invite until its reader has had the held bytes.
    if (const auto* state = machine_.as<Held>(); state && state->proven && !source.stopped()) {
        release(source.replay_left());
        if (source.replay_left() == 0) {
            scene_.socket.guard(false);
            enter(OnTcp{Licence::offload});
        }
    }
    if (const auto* state = machine_.as<OnTcp>()) {
        source.stopped() ? finish(false) : leave_tcp(state->licence);
    }
    if (source_takes_sends() && source.stopped()) {
        // A sink that cannot see our copies takes whatever TCP brings next for the replay.
        if (!scene_.endpoint.custody().outlives_source() && overtaken())
            return scene_.fail(Reason::protocol_error);
        enter(Replaying{});
    }
    if (std::size_t* left = backlog(); left != nullptr && *left > 0) {
        *left = scene_.socket.bytes_unacknowledged();
        // What little is left may wait a long time for its delayed acknowledgement.
        if (*left < transfer::min_window) *left = 0;
        size_window();
    }
    if (is<Replaying>() && source.replay_ready()) replay();
}

// Returns a count or a negative errno; -ENOTCONN if the socket had failed before.
long Outbound::send_once(ConstBytes bytes, bool more_follow) {
    // A send would use up the socket's error, which is the application's to see.
    if (scene_.socket.poll(0) != 0) return -ENOTCONN;
    const long sent = scene_.socket.replay(bytes, more_follow);
    if (sent < 0 && sent != -EAGAIN && sent != -EPIPE)
        scene_.effects.error = static_cast<int>(-sent);
    return sent;
}

// These two return 0, or what stopped them.
long Outbound::send_mark() {
    const transfer::Source& source = scene_.endpoint.source();
    std::size_t& marked = machine_.as<Replaying>()->marked;
    const std::optional<ResumeMark::Text> mark =
        marked < ResumeMark::size ? source.mark() : std::nullopt;
    long sent = 0;
    while (mark && marked < mark->size() && sent >= 0) {
        sent = send_once(std::span{*mark}.subspan(marked), source.replay_left() > 0);
        marked += static_cast<std::size_t>(std::max(sent, 0L));
    }
    if (mark && (sent < 0 || source.replay_left() == 0)) scene_.socket.push();
    if (!mark) marked = ResumeMark::size;
    return std::min(sent, 0L);
}

long Outbound::send_to_tcp(std::size_t most) {
    transfer::Source& source = scene_.endpoint.source();
    if (most == 0) return 0;
    long sent = 0;
    while (most > 0) {
        const ConstBytes next = source.replay_front();
        if (next.empty()) scene_.fail(Reason::protocol_error);
        sent = next.empty()
                   ? -EAGAIN
                   : send_once(next.first(std::min(next.size(), most)), next.size() < most);
        if (sent < 0) break;
        most -= static_cast<std::size_t>(sent);
        source.replayed(static_cast<std::size_t>(sent));
        scene_.effects.replayed += static_cast<std::size_t>(sent);
    }
    scene_.socket.push();
    return std::min(sent, 0L);
}

void Outbound::release(std::size_t count) {
    transfer::Source& source = scene_.endpoint.source();
    if (!is<Held>() || source.stopped() || count == 0) return;
    const std::size_t held = source.replay_left();
    const long error = send_to_tcp(std::min(count, held));
    if (error != 0 && error != -EAGAIN) return source.stop(false);
    // Each waiter that is woken tries again, so two of them would keep each other awake.
    if (source.replay_left() == held) return;
    size_window();
    scene_.wake(fabric::writers);
}

void Outbound::replay() {
    transfer::Custody& custody = scene_.endpoint.custody();
    transfer::Source& source = scene_.endpoint.source();
    const std::size_t left = source.replay_left();
    if (!custody.replay_wanted()) return finish(fin_deferred());
    if (left > 0) scene_.socket.guard(true);
    long error = send_mark();
    if (error == 0) error = send_to_tcp(left);
    if (error == -EAGAIN) return custody.tell_replay_guarded();
    // On TCP a peer that goes with our bytes unread resets. Its kernel never saw them, and so sent
    // a FIN, and only now a reset; which a send may have used up.
    if (left > 0 && custody.closed_unaware(scene_.peer_gone)) {
        if (source.replay_left() < left) scene_.effects.expect_reset = true;
        if (error == -EPIPE) scene_.effects.error = ECONNRESET;
    }
    finish(fin_deferred());
}

void Outbound::finish(bool fin) {
    if (scene_.endpoint.source().replay_left() == 0) scene_.endpoint.custody().tell_replayed();
    enter(HandedBack{fin});
    scene_.socket.guard(false);
    if (fin) scene_.socket.send_fin();
}

// Whether TCP was written to behind the library's back, ahead of what is still to be sent on it.
bool Outbound::overtaken() {
    transfer::Source& source = scene_.endpoint.source();
    return is<OnSdp>() && (source.outstanding() > 0 || source.mark()) &&
           scene_.socket.bytes_written() > source.seam();
}

bool Outbound::stop(bool closing) {
    transfer::Source& source = scene_.endpoint.source();
    // Once the sink saw the stop, it would read those bytes ahead of the replay.
    if (!source.stopped() && overtaken()) {
        scene_.endpoint.tell_abort();
        scene_.fail(Reason::protocol_error);
        return false;
    }
    source.stop(closing);
    return true;
}

void Outbound::shut_down() {
    if (auto* state = machine_.as<Replaying>()) state->then_fin = true;
    if (auto* state = machine_.as<HandedBack>()) state->fin_sent = true;
}

void Outbound::abandon_replay(bool resets_anyway) {
    // Nothing may follow a partial replay, or the peer would take it for the missing bytes.
    if (is<Replaying>() && scene_.endpoint.custody().abandon()) finish(!resets_anyway);
}

bool Outbound::leave_bytes_unread() {
    transfer::Custody& custody = scene_.endpoint.custody();
    const transfer::Source& source = scene_.endpoint.source();
    if (!is<HandedBack>() || shut() || source.replay_left() > 0 || custody.filler_is_refused() ||
        scene_.socket.has_writer_in_kernel()) {
        return false;
    }
    const std::optional<std::uint64_t> written = scene_.socket.bytes_written();
    if (!written) return false;
    std::uint64_t beyond_seam = *written - std::min(*written, source.seam());
    if (beyond_seam > 0) {
        scene_.socket.push();
    } else if (custody.announce_filler()) {
        beyond_seam = 1;
        if (!scene_.socket.send_filler()) scene_.fail(Reason::peer_left);
    }
    // Until its kernel has taken one, the peer's FIN could still come ahead of the reset.
    return scene_.socket.bytes_unacknowledged() < beyond_seam && !custody.filler_is_refused();
}

void Outbound::end() {
    if (!scene_.endpoint.source().opened()) scene_.endpoint.custody().tell_replayed();
    if (is<HandedBack>()) return;
    enter(HandedBack{});
    scene_.socket.guard(false);
}

// TCP counts what the peer's receive buffer has not taken, and not what its application has not.
std::size_t Outbound::unsent() const {
    transfer::Source& source = scene_.endpoint.source();
    if (in_kernel()) return 0;
    if (!is<OnSdp>()) return source.replay_left();
    const std::size_t outstanding = source.outstanding();
    return outstanding - std::min<std::size_t>(outstanding, scene_.endpoint.peer_receive_buffer());
}

bool Outbound::sound() const {
    const transfer::Source& source = scene_.endpoint.source();
    if (is<OnTcp>()) return !source.opened() && source.replay_left() == 0;
    if (is<Held>()) return !source.opened();
    if (is<OnSdp>()) return source.opened() && source.invited();
    return source.stopped();
}

}  // namespace sdp::stream
