// Lets a socket queue more for a moment than its send buffer allows.
#pragma once

#include <climits>

#include "sdp/tcp.h"

namespace sdp {

// What is queued meanwhile stays queued. It does nothing before Linux 5.14, where a size that was
// once set can never go back to tuning itself.
class StretchedBuffer {
public:
    explicit StretchedBuffer(int fd)
        : fd_{fd},
          size_{tcp::option<int>(fd, SOL_SOCKET, SO_SNDBUF)},
          locks_{tcp::option<int>(fd, SOL_SOCKET, buffer_locks, -1)},
          stretched_{locks_ >= 0 && largest_size() > size_} {
        if (stretched_) tcp::set_option(fd_, SOL_SOCKET, SO_SNDBUF, INT_MAX);
    }
    StretchedBuffer(const StretchedBuffer&) = delete;
    StretchedBuffer& operator=(const StretchedBuffer&) = delete;
    ~StretchedBuffer() {
        if (!stretched_) return;
        // The kernel doubles what it is given.
        tcp::set_option(fd_, SOL_SOCKET, SO_SNDBUF, size_ / 2);
        tcp::set_option(fd_, SOL_SOCKET, buffer_locks, locks_);
    }

private:
    static constexpr int buffer_locks = 72;  // SO_BUF_LOCK, which older headers lack

    // Tried on another socket, because one that has tuned itself may be beyond it already.
    static int largest_size() {
        const auto fd =
            static_cast<int>(os::sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        if (fd < 0) return 0;
        tcp::set_option(fd, SOL_SOCKET, SO_SNDBUF, INT_MAX);
        const int size = tcp::option<int>(fd, SOL_SOCKET, SO_SNDBUF);
        os::sys(SYS_close, fd);
        return size;
    }

    const int fd_;
    const int size_;
    const int locks_;
    const bool stretched_;
};

}  // namespace sdp
