// Waking a thread that sleeps in poll or epoll, from any process in the network namespace.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "os/own_fd.h"

namespace sdp::os {

// The same for all sockets of one network namespace; 0 if the kernel cannot tell.
std::uint64_t network_of(int socket) noexcept;

// A name in the abstract namespace of Unix sockets.
class AbstractName {
public:
    explicit AbstractName(std::string_view prefix) noexcept { append(prefix); }
    void append(std::string_view text) noexcept;
    void append_hex(std::span<const std::uint8_t> bytes) noexcept;

    [[nodiscard]] const sockaddr_un* address() const noexcept { return &address_; }
    [[nodiscard]] socklen_t size() const noexcept {
        return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length_);
    }

private:
    sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
    std::size_t length_ = 1;
};

// A datagram socket with a random name. Ringing it needs only its id, never blocks, and carries a
// cookie that says what it is about. Anyone may ring, so a cookie is a hint and no more.
class Bell {
public:
    static constexpr std::uint32_t no_cookie = ~std::uint32_t{0};
    // Stands for rings that could not be sent.
    static constexpr std::uint32_t about_everything = no_cookie - 1;

    // Does nothing if it is open already.
    bool open() noexcept;
    void close() noexcept { fd_.close(); }
    explicit operator bool() const noexcept { return static_cast<bool>(fd_); }
    [[nodiscard]] int fd() const noexcept { return fd_.get(); }
    [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
    // A number for a batch of armings. It is never 0, and no other bell gives it.
    std::uint64_t new_batch() noexcept { return id_ + 2 * ++batches_; }

    // Calls `heard` for each ring. False if the queue may have been full, so that rings were lost:
    // then the caller must look at everything.
    template <class Heard>
    bool drain(Heard heard) noexcept {
        bool whole = true;
        for (std::size_t total = 0;;) {
            Cookies cookies;
            const std::size_t count = take(cookies);
            for (std::size_t i = 0; i < count; ++i) {
                whole = whole && cookies[i] != about_everything;
                heard(cookies[i]);
            }
            total += count;
            if (count < cookies.size() || total > 2 * capacity_) return whole && total < capacity_;
        }
    }

    // For a caller that looks at everything anyway, and whose stack may be small.
    void clear() noexcept;

    // Makes sure that ring() has what it needs.
    static bool prepare_to_ring() noexcept;
    // False if nobody owns that bell.
    static bool ring(std::uint64_t id, std::uint32_t cookie) noexcept;
    // By that socket, and so in its network namespace. It gives the system call's result.
    static long ring_through(int socket, std::uint64_t id, std::uint32_t cookie) noexcept;
    // Whether a security module, such as Landlock, forbids ringing it.
    static bool is_out_of_reach(std::uint64_t id) noexcept;
    // Whether ring() reaches the bells of that socket's network namespace.
    static bool rings_beside(int socket) noexcept;
    // For a process with no channel yet, which may have changed its network namespace.
    static void ring_from_here() noexcept;
    static void after_fork_in_child() noexcept;

private:
    using Cookies = std::array<std::uint32_t, 12>;
    std::size_t take(Cookies& cookies) noexcept;

    OwnFd fd_;
    std::uint64_t id_ = 0;
    std::uint64_t batches_ = 0;
    std::size_t capacity_ = 0;
};

}  // namespace sdp::os
