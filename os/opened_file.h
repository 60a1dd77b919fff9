// A file or folder that is open for reading during one scope.
#pragma once

#include "os/syscall.h"

namespace sdp::os {

class OpenedFile {
public:
    explicit OpenedFile(const char* path) noexcept
        : fd_{static_cast<int>(sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC))} {}
    OpenedFile(const OpenedFile&) = delete;
    OpenedFile& operator=(const OpenedFile&) = delete;
    ~OpenedFile() {
        if (fd_ >= 0) sys(SYS_close, fd_);
    }

    explicit operator bool() const noexcept { return fd_ >= 0; }
    // A negative errno if it is not open.
    [[nodiscard]] int fd() const noexcept { return fd_; }
    [[nodiscard]] bool may_open_later() const noexcept {
        return fd_ == -EMFILE || fd_ == -ENFILE || fd_ == -ENOMEM;
    }

private:
    const int fd_;
};

}  // namespace sdp::os
