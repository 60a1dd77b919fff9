// How the inbound direction finds its place on TCP again, when only TCP can tell.
#include <poll.h>
#include <sys/socket.h>

#include "sdp/stream/inbound.h"

namespace sdp::stream {
namespace {

using transfer::ResumeMark;

// Only for bytes that are known to be there, so that no error of the socket's is used up.
std::size_t receive(KernelSocket& socket, void* into, std::size_t most, int flags) {
    const iovec part{into, most};
    return static_cast<std::size_t>(std::max(socket.receive({&part, most}, most, flags), 0L));
}

}  // namespace

void Inbound::on_bytes_behind_seam() {
    transfer::Endpoint& endpoint = scene_.endpoint;
    if (endpoint.custody().outlives_source()) return scene_.fail(Reason::protocol_error);
    const std::optional<std::byte> first = endpoint.sink().first_byte_for_mark();
    ResumeMark::Text text{};
    if (first && receive(scene_.socket, text.data(), text.size(), MSG_PEEK) == text.size() &&
        ResumeMark::read(*first, text)) {
        return scene_.fail_over();
    }
    // A replay of everything looks like any other write.
    if (!std::exchange(machine_.as<in::OnSdp>()->doubts, true)) endpoint.tell_doubt();
}

void Inbound::read_mark(in::Resuming& state) {
    const transfer::Sink& sink = scene_.endpoint.sink();
    const std::byte first = sink.first_byte_for_mark().value_or(std::byte{});
    ResumeMark::Text& text = state.mark;
    if (state.mark_read == 0 && receive(scene_.socket, text.data(), 1, MSG_PEEK) == 1 &&
        text.front() == first) {
        state.to_drop = sink.delivered();
        return;
    }
    state.mark_read +=
        receive(scene_.socket, &text[state.mark_read], text.size() - state.mark_read, 0);
    if (state.mark_read < text.size()) return;
    const std::optional<std::uint64_t> offset = ResumeMark::read(first, text);
    if (!offset || *offset > sink.delivered()) return scene_.fail(Reason::protocol_error);
    state.to_drop = sink.delivered() - *offset;
}

void Inbound::resume() {
    KernelSocket& socket = scene_.socket;
    in::Resuming& state = *machine_.as<in::Resuming>();
    // In this order, so that nothing can follow what is counted after an end.
    const bool ended = socket.peer_has_finished();
    if (socket.bytes_unread() == 0 && !ended) return;
    // The source is past answering, or its answer is late. Either way our count must be final now.
    if (!scene_.endpoint.sink().settled()) scene_.fail_over();
    if (!state.to_drop && socket.bytes_unread() > 0) read_mark(state);
    while (state.to_drop.value_or(0) > 0 && socket.bytes_unread() > 0) {
        const std::size_t dropped = receive(socket, nullptr, *state.to_drop, MSG_TRUNC);
        if (dropped == 0) break;
        *state.to_drop -= dropped;
    }
    const bool was_reset = ended && socket.bytes_unread() == 0 && (socket.poll(0) & POLLERR) != 0;
    if (scene_.failure != Reason::none) return;
    if (state.to_drop == 0U || was_reset) return leave(in::HandedBack{state.promised});
    if (ended) scene_.fail(Reason::peer_left);
}

}  // namespace sdp::stream
