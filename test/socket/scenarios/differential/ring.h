// An io_uring, used through syscall() as libuv uses its own.
#pragma once

#include <span>
#include <vector>

#include "test/socket/harness.h"
#include "test/socket/io_uring.h"

namespace differential {

class Ring {
public:
    // This process's, or null if the kernel gives none. It is never closed, since the kernel would
    // interrupt some later wait to tidy up.
    static const Ring* get();

    // Submits the requests together, and gives their results in the same order.
    [[nodiscard]] std::vector<int> perform(std::span<const io_uring_sqe> requests) const;
    // One request's result, with errno.
    [[nodiscard]] long perform(const io_uring_sqe& request) const;
    // Makes `fd` the registered file 0, or with -1 lets go of that.
    void register_file(int fd) const;

    static io_uring_sqe request(int operation, int fd, const void* data, std::size_t size);

private:
    Ring();
    [[nodiscard]] std::uint32_t* word(std::uint32_t offset) const;

    io_uring_params parameters_{};
    int fd_;
    char* counters_ = nullptr;
    io_uring_sqe* requests_ = nullptr;
};

}  // namespace differential
