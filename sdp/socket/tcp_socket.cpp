// The system calls behind it.
#include "sdp/socket/tcp_socket.h"

#include "sdp/runtime/runtime.h"
#include "sdp/socket/connection.h"

namespace sdp {
namespace {

constexpr linger abortive{.l_onoff = 1, .l_linger = 0};

}  // namespace

int TcpSocket::fd() const { return connection_.fd(); }

void TcpSocket::watch(std::uint32_t events) {
    const bool done =
        fd() >= 0 && the_runtime->watch_socket(fd(), connection_.cookie(), watched_, events);
    if (done || events == 0) watched_ = events;
}

long TcpSocket::replay(ConstBytes bytes, bool more_follow) {
    const iovec part = as_iovec(bytes);
    for (;; lifted_.emplace(fd())) {
        const long sent =
            tcp::send(fd(), {&part, bytes.size()}, bytes.size(), more_follow ? MSG_MORE : 0);
        if (sent != -EAGAIN || lifted_) return sent;
    }
}

void TcpSocket::push() {
    lifted_.reset();
    tcp::push(fd());
}

bool TcpSocket::send_filler() {
    constexpr std::byte filler{};
    const bool sent = replay({&filler, 1}, false) == 1;
    push();
    return sent;
}

std::optional<std::uint64_t> TcpSocket::bytes_written() {
    const std::optional<tcp::Outflow> outflow = tcp::outflow(fd(), !connection_.accepted());
    return outflow ? std::optional{outflow->written} : std::nullopt;
}

bool TcpSocket::peer_has_finished() {
    const tcp::State state = tcp::state(fd());
    return state == tcp::State::peer_finished || state == tcp::State::closed;
}

void TcpSocket::guard(bool on) {
    if (on == hidden_linger_.has_value()) return;
    if (on) hidden_linger_ = tcp::option<linger>(fd(), SOL_SOCKET, SO_LINGER);
    tcp::set_option(fd(), SOL_SOCKET, SO_LINGER, on ? abortive : *hidden_linger_);
    if (!on) hidden_linger_.reset();
}

// The application has closed, and will not ask what the option is.
void TcpSocket::reset_on_close() {
    tcp::set_option(fd(), SOL_SOCKET, SO_LINGER, abortive);
    hidden_linger_ = abortive;
}

bool TcpSocket::program_wants_reset() {
    const linger wish =
        hidden_linger_ ? *hidden_linger_ : tcp::option<linger>(fd(), SOL_SOCKET, SO_LINGER);
    return wish.l_onoff != 0 && wish.l_linger == 0;
}

bool TcpSocket::divert(fabric::Side side) {
    return connection_.calls.in_kernel(side) == 0 && watched_ != 0 &&
           connection_.watchers.leave_kernel();
}

bool TcpSocket::has_writer_in_kernel() { return connection_.calls.in_kernel(fabric::writers) > 0; }

bool TcpSocket::has_other_holders() { return connection_.share.shared(); }

}  // namespace sdp
