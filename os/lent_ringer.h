// Ringing the bells of a process in another network namespace. A socket looks abstract names up in
// the namespace that made it, so that process lends us one.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/own_fd.h"

namespace sdp::os {

class LentRinger {
public:
    // One to lend, which can neither receive nor take a name; or a negative errno.
    static long make() noexcept;

    // Keeps a copy of `socket`. `service_bell` is the lender's, and is always listened to.
    // Gives 0, or a negative errno if the copy fails or does not reach that bell.
    long borrow(int socket, std::uint64_t service_bell) noexcept;
    explicit operator bool() const noexcept { return static_cast<bool>(socket_); }

    // False if the ring went to the service bell instead, whose owner passes it on.
    bool ring(std::uint64_t bell, std::uint32_t cookie) noexcept;

private:
    [[nodiscard]] int unread() const noexcept;

    OwnFd socket_;
    std::uint64_t service_bell_ = 0;
    int room_ = 0;
    std::atomic<std::uint32_t> rings_{0};
    std::atomic<bool> clogged_{false};
};

}  // namespace sdp::os
