// Conversations by send and recv, with a thread for each connection.
#include <sys/socket.h>

#include <cerrno>
#include <stdexcept>

#include "tools/sdpperf/conversation.h"

namespace sdp::perf {
namespace {

using Done = std::suspend_never;

struct Count : std::suspend_never {
    std::size_t await_resume() const noexcept { return bytes; }
    std::size_t bytes;
};

class PlainIo {
public:
    explicit PlainIo(Lane& lane)
        : lane_{lane}, flags_{lane.spec.calls == Calls::spin ? MSG_DONTWAIT : 0} {}

    int fd() const { return socket_.get(); }
    void close() { socket_ = Descriptor{}; }

    Done open() {
        socket_ = lane_.role == Role::client
                      ? connect_to(lane_.server, 0, lane_.spec.client_buffers)
                      : accept_from(lane_.listener.get());
        lane_.configure(fd());
        return {};
    }

    Done send(Bytes bytes) const {
        while (!bytes.empty()) {
            const ssize_t count = ::send(fd(), bytes.data(), bytes.size(), flags_ | MSG_NOSIGNAL);
            if (count >= 0) {
                bytes = bytes.subspan(count);
            } else if (errno != EAGAIN && errno != EINTR) {
                throw_errno("send");
            }
        }
        return {};
    }

    Count receive_some(Bytes bytes) const {
        const std::size_t count = receive_or_end(bytes);
        if (count == 0) throw std::runtime_error{closed_early};
        return {{}, count};
    }

    Done receive(Bytes bytes) const {
        while (!bytes.empty()) bytes = bytes.subspan(receive_some(bytes).bytes);
        return {};
    }

    Done await_close() const {
        std::array<std::uint8_t, 1> surplus{};
        if (receive_or_end(surplus) != 0) throw std::runtime_error{too_many_bytes};
        return {};
    }

    Done pause() const {
        std::this_thread::sleep_for(std::chrono::microseconds{lane_.spec.interval_us});
        return {};
    }

private:
    std::size_t receive_or_end(Bytes bytes) const {
        for (;;) {
            const ssize_t count = ::recv(fd(), bytes.data(), bytes.size(), flags_);
            if (count >= 0) return count;
            if (errno != EAGAIN && errno != EINTR) throw_errno("recv");
        }
    }

    Lane& lane_;
    const int flags_;
    Descriptor socket_;
};

}  // namespace

std::vector<std::thread> start_with_plain_calls(std::list<Lane>& lanes) {
    std::vector<std::thread> threads;
    for (Lane& lane : lanes) {
        try {
            threads.emplace_back([&lane] {
                PlainIo io{lane};
                converse(io, lane);
            });
        } catch (const std::system_error& error) {
            lane.schedule.fail(std::string{"cannot start a thread: "} + error.what());
            break;
        }
    }
    return threads;
}

}  // namespace sdp::perf
