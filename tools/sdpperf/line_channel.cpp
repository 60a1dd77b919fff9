// Lines of text over a socket.
#include "tools/sdpperf/line_channel.h"

#include <fmt/format.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <stdexcept>

namespace sdp::perf {

void LineChannel::send(std::string line) const {
    line += '\n';
    for (std::string_view rest = line; !rest.empty();) {
        const ssize_t count = ::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
        if (count >= 0) {
            rest.remove_prefix(count);
        } else if (errno != EINTR) {
            throw_errno("cannot write to " + peer_);
        }
    }
}

std::string LineChannel::receive(double timeout_seconds, const LineChannel* onlooker) {
    using std::chrono::steady_clock;
    const auto deadline = steady_clock::now() + std::chrono::duration<double>{timeout_seconds};
    while (unread_.find('\n') == std::string::npos) {
        if (unread_.size() > max_line_bytes) {
            throw std::runtime_error{
                fmt::format("{} sent a line of over {} bytes", peer_, max_line_bytes)};
        }
        const auto left =
            std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
        if (left.count() <= 0) {
            throw std::runtime_error{
                fmt::format("no answer from {} in {:.0f} seconds", peer_, timeout_seconds)};
        }
        std::array watched{pollfd{fd(), POLLIN, 0},
                           pollfd{onlooker != nullptr ? onlooker->fd() : -1, POLLIN, 0}};
        const int ready = ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
        if (ready < 0 && errno != EINTR) throw_errno("poll");
        if (ready <= 0) continue;
        if (watched[0].revents == 0 && onlooker != nullptr) {
            throw std::runtime_error{onlooker->peer_ + " went away"};
        }
        std::array<char, 4096> piece{};
        const ssize_t count = ::recv(fd(), piece.data(), piece.size(), 0);
        if (count < 0) throw_errno("cannot read from " + peer_);
        if (count == 0) throw std::runtime_error{peer_ + " went away"};
        unread_.append(piece.data(), count);
    }
    std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return line;
}

}  // namespace sdp::perf
