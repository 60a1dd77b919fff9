// The owner of a descriptor.
#pragma once

#include <unistd.h>

#include <utility>

namespace sdp::tools {

class Fd {
public:
    Fd() = default;
    explicit Fd(long fd) noexcept : fd_{static_cast<int>(fd)} {}
    Fd(Fd&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    Fd& operator=(Fd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd() {
        if (fd_ >= 0) ::close(fd_);
    }

    [[nodiscard]] int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }

private:
    int fd_ = -1;
};

}  // namespace sdp::tools
