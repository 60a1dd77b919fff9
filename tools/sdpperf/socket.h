// Ordinary sockets and their addresses. Every failure throws.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/sdpperf/spec.h"

namespace sdp::perf {

[[noreturn]] void throw_errno(std::string_view what);

class Descriptor {
public:
    explicit Descriptor(int fd = -1) noexcept : fd_{fd} {}
    Descriptor(Descriptor&& other) noexcept : fd_{other.release()} {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor();

    int get() const noexcept { return fd_; }
    int release() noexcept { return std::exchange(fd_, -1); }

private:
    int fd_;
};

// An IP address and port, or an abstract Unix name. For the latter the "port" is the number that
// the kernel names a socket after when it is bound without a name.
class Address {
public:
    static std::vector<Address> resolve(const std::string& host, std::uint32_t port);
    // Port 0 leaves the name to the kernel.
    static Address abstract_unix(std::uint32_t port);
    static Address local_of(int fd);
    static Address peer_of(int fd);

    int family() const { return storage_.ss_family; }
    const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const { return size_; }
    std::string host() const;
    std::uint32_t port() const;
    std::string text() const;

private:
    sockaddr* data() { return reinterpret_cast<sockaddr*>(&storage_); }

    sockaddr_storage storage_{};
    socklen_t size_ = sizeof storage_;
};

Descriptor listen_on(const Address& address, Buffers buffers = {});
Descriptor accept_from(int listener);
// A time-out of 0 leaves it to the kernel.
Descriptor connect_to(const Address& address, int timeout_seconds = 0, Buffers buffers = {});
// Before it connects or listens, since the window's scale is settled then.
void set_buffers(int fd, Buffers buffers);
Buffers buffers_of(int fd);
void disable_nagle(int fd);

}  // namespace sdp::perf
