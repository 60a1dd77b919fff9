// Sending, receiving and readiness, in whichever state the directions are.
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "sdp/stream/stream.h"

namespace sdp::stream {
namespace {

using Kind = transfer::Step::Kind;

constexpr std::uint32_t readable = POLLIN | POLLRDNORM;
constexpr std::uint32_t writable = POLLOUT | POLLWRNORM;
constexpr std::uint32_t failures = POLLERR | POLLHUP | POLLNVAL;

Next wait_for(Kind kind) {
    return kind == Kind::waiting ? Next::wait_for_transfer : Next::wait_for_channel;
}

}  // namespace

Attempt Stream::send(Write& write, Instant now) {
    transfer::Source& source = scene_.endpoint.source();
    if (!steady()) [[unlikely]] {
        // After the peer's FIN only a send could tell of its death, and PeerDied may be late.
        if (scene_.tcp_ended && !scene_.peer_gone && outbound_.source_takes_sends())
            scene_.peer_gone = scene_.socket.poll(0) != 0 || !scene_.socket.peer_is_alive();
        advance();
        if (write.lent && !outbound_.is<out::OnSdp>()) return {Next::settle};
        if (write.call.bytes.empty()) return {Next::finish};
        if (outbound_.in_kernel()) return {Next::use_tcp};
        if (outbound_.fin_deferred()) return {Next::ended};
        if (!outbound_.source_takes_sends()) return {Next::wait_for_channel};
    }
    const transfer::Step step = scene_.endpoint.send(write.call, now);
    // Other writers stood back while the fabric had this call's buffer.
    if (std::exchange(write.lent, source.holds(write.call)) && !write.lent)
        scene_.wake(fabric::writers);
    if (step.kind == Kind::done) [[likely]]
        return {Next::finish};
    if (write.call.bytes.faulted()) return {Next::bad_buffer};
    if (source.stopped() || scene_.endpoint.fault() != transfer::Fault::none) return {Next::again};
    return {.next = wait_for(step.kind), .until = step.until};
}

bool Stream::settle(Write& write) {
    advance();
    if (!scene_.endpoint.source().settle(write.call)) return false;
    write.lent = false;
    scene_.wake(fabric::writers);
    advance();
    return true;
}

Attempt Stream::receive(Read& read) {
    if (read.call.peek) read.call.bytes = read.start;
    if (!steady()) [[unlikely]]
        advance();
    if (inbound_.reads_channel()) [[likely]]
        return from_channel(read);
    if (read.lent) return {Next::settle};
    if (read.call.bytes.empty()) return {Next::finish};
    if (inbound_.is<in::Resuming>()) {
        if (inbound_.shut_deferred()) return {Next::ended};
        // The runtime hears when TCP has brought enough, and the change of state ends this wait.
        return {.next = Next::wait_for_channel, .promised = inbound_.take_promise()};
    }
    if (!inbound_.is<in::Leftovers>()) return from_tcp(read);
    scene_.endpoint.sink().receive_leftovers(read.call);
    advance();
    return {read.call.bytes.faulted() ? Next::bad_buffer : Next::finish};
}

Attempt Stream::from_channel(Read& read) {
    transfer::Endpoint& endpoint = scene_.endpoint;
    transfer::Sink& sink = endpoint.sink();
    const transfer::Step step = endpoint.receive(read.call);
    const bool faulted = read.call.bytes.faulted();
    if (step.kind == Kind::blocked && !read.satisfied() && !faulted) sink.offer(read.call);
    // Other readers stood back while the fabric had this call's buffer.
    if (std::exchange(read.lent, sink.holds(read.call)) && !read.lent) scene_.wake(fabric::readers);
    if (step.kind == Kind::done) return {Next::finish};
    if (faulted) return {Next::bad_buffer};
    if (!steady()) [[unlikely]] {
        // It may take in more, and then no wake-up would come for that.
        const std::uint32_t events = endpoint.events();
        advance();
        if (!inbound_.is<in::OnSdp>() || endpoint.events() != events) return {Next::again};
    }
    return {.next = wait_for(step.kind), .promised = sink.take_promise()};
}

Attempt Stream::from_tcp(Read& read) {
    transfer::ReceiveCall& call = read.call;
    if (inbound_.expects_filler()) return {Next::wait_for_tcp};
    const std::uint64_t allowed = inbound_.tcp_left();
    const long got =
        scene_.socket.receive(call.bytes, std::min<std::uint64_t>(allowed, call.bytes.remaining()),
                              (call.peek ? MSG_PEEK : 0) | (call.discard ? MSG_TRUNC : 0));
    if (got == -EAGAIN) return {.next = Next::wait_for_tcp, .promised = inbound_.take_promise()};
    if (got == -EFAULT) return {Next::bad_buffer};
    if (got < 0) scene_.effects.error = static_cast<int>(-got);
    if (got <= 0) return at_tcp_end();
    const auto count = static_cast<std::size_t>(got);
    call.bytes.advance(count);
    if (call.peek) {
        // The seam stays where it is, so a peek must cross it by itself.
        if (count == allowed && !call.bytes.empty()) return from_channel(read);
        return {Next::wait_for_tcp};
    }
    scene_.effects.read_from_tcp += count;
    inbound_.count_tcp_read(count);
    // A short read means "drained" to many programs, so go on until that is true.
    return {call.bytes.empty() ? Next::finish : Next::again};
}

Attempt Stream::at_tcp_end() {
    if (inbound_.in_kernel()) return {Next::ended};
    scene_.tcp_ended = true;
    advance();
    inbound_.reach_tcp_end(outbound_.shut());
    advance();
    return {inbound_.is<in::OnSdp>() || inbound_.is<in::Leftovers>() ? Next::again : Next::ended};
}

bool Stream::settle(Read& read) {
    advance();
    if (!scene_.endpoint.sink().settle(read.call)) return false;
    read.lent = false;
    scene_.wake(fabric::readers);
    advance();
    return true;
}

std::uint32_t Stream::kernel_events() const {
    constexpr std::uint32_t inbound_events = readable | POLLRDHUP | POLLPRI | POLLRDBAND;
    const bool on_tcp = !inbound_.reads_channel() && !inbound_.expects_filler();
    const bool shown = (on_tcp || scene_.tcp_ended) && !inbound_.is<in::Resuming>();
    return (shown ? inbound_events : 0) | (outbound_.in_kernel() ? writable : 0);
}

// NOLINTNEXTLINE(misc-no-recursion): once at most
Readiness Stream::readiness(std::uint32_t wanted, std::size_t low_mark) {
    transfer::Endpoint& endpoint = scene_.endpoint;
    transfer::Sink& sink = endpoint.sink();
    if (steady()) endpoint.poll();
    if (!steady()) advance();
    std::uint32_t events = 0;
    // Under a mark, the kernel would not report TCP's part alone.
    const bool enough = inbound_.reads_channel()
                            ? sink.available() >= low_mark
                            : low_mark > 1 && inbound_.is<in::OnSdp>() &&
                                  inbound_.tcp_left() + sink.available() >= low_mark;
    if (enough || inbound_.is<in::Leftovers>()) {
        events |= readable;
        inbound_.promise();
    }
    if (inbound_.shut_deferred()) events |= readable | POLLRDHUP | (outbound_.shut() ? POLLHUP : 0);
    if ((wanted & writable) != 0) {
        const bool takes_sends = outbound_.source_takes_sends();
        if (outbound_.fin_deferred() || (takes_sends && endpoint.source().writable())) {
            events |= writable;
        } else if (takes_sends) {
            ++refusals_;
        }
    }
    const std::uint32_t from_kernel = kernel_events();
    if ((from_kernel & wanted) != 0 || scene_.tcp_ended) events |= scene_.socket.poll(from_kernel);
    // The peer's stop wakes us as its FIN arrives, which the kernel shows for a moment as bytes.
    if ((wanted & ~events & POLLRDHUP) != 0 && (events & POLLIN) != 0 && sink.stopped() &&
        scene_.socket.bytes_unread() == 0) {
        events |= scene_.socket.poll(from_kernel);
    }
    // SocketEvents may be late, and the caller must not have to wait for them.
    if ((events & (POLLRDHUP | POLLERR | POLLHUP)) != 0 && !scene_.tcp_ended && !handed_back()) {
        on(event::SocketEvents{POLLRDHUP});
        advance();
        if (scene_.tcp_ended) return readiness(wanted, low_mark);
    }
    // Until TCP has delivered what comes before the seam, the application must not be told that
    // later bytes have arrived: no edge would follow.
    const bool gap = inbound_.is<in::OnSdp>() && !inbound_.reads_channel() &&
                     scene_.socket.bytes_unread() < inbound_.tcp_left();
    return {.events = events & (wanted | failures),
            .arrivals = gap ? 0 : sink.arrivals(),
            .refusals = refusals_,
            .epoch = epoch_};
}

std::size_t Stream::unread(std::size_t in_tcp) {
    advance();
    // PeerDied may be late.
    if (scene_.endpoint.sink().holds_srcavail() && !scene_.socket.peer_is_alive()) {
        on(event::PeerDied{});
        advance();
    }
    // That count may have included a filler.
    if (scene_.endpoint.sink().stopped()) in_tcp = scene_.socket.bytes_unread();
    return inbound_.readable(in_tcp);
}

}  // namespace sdp::stream
