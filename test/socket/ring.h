// An io_uring without liburing, which runs one request at a time.
#pragma once

#include <sys/mman.h>

#include <algorithm>

#include "os/syscall.h"
#include "test/socket/harness.h"
#include "test/socket/io_uring.h"

inline io_uring_sqe request_for(std::uint8_t operation, int fd, const void* data, unsigned size) {
    io_uring_sqe request{};
    request.opcode = operation;
    request.fd = fd;
    request.addr = reinterpret_cast<std::uintptr_t>(data);
    request.len = size;
    return request;
}

// Where the kernel has no io_uring for us, the scenario ends here.
class Ring {
public:
    enum class Calls : std::uint8_t { by_libc, unseen };

    explicit Ring(Calls calls = Calls::by_libc, unsigned flags = 0) : calls_{calls} {
        parameters_.flags = flags;
        fd_ = static_cast<int>(call<SYS_io_uring_setup>(2, &parameters_));
        if (fd_ < 0) {
            note("io_uring is refused");
            std::exit(0);
        }
        submissions_ = map(parameters_.sq_off.array + 2 * sizeof(unsigned), IORING_OFF_SQ_RING);
        completions_ = map(parameters_.cq_off.cqes + 4 * sizeof(io_uring_cqe), IORING_OFF_CQ_RING);
        requests_ = reinterpret_cast<io_uring_sqe*>(map(2 * sizeof *requests_, IORING_OFF_SQES));
        // Crosswise, as a program is free to.
        reinterpret_cast<unsigned*>(submissions_ + parameters_.sq_off.array)[0] = 1;
    }

    [[nodiscard]] int fd() const { return fd_; }
    // Gives the result, with errno.
    long run(const io_uring_sqe& request) const {
        auto* tail = reinterpret_cast<unsigned*>(submissions_ + parameters_.sq_off.tail);
        requests_[1 - *tail % 2] = request;
        __atomic_fetch_add(tail, 1, __ATOMIC_SEQ_CST);
        CHECK(call<SYS_io_uring_enter>(fd_, 1, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP,
                                       nullptr, 0) == 1);
        auto* head = reinterpret_cast<unsigned*>(completions_ + parameters_.cq_off.head);
        const auto* results =
            reinterpret_cast<io_uring_cqe*>(completions_ + parameters_.cq_off.cqes);
        const int result = results[__atomic_fetch_add(head, 1, __ATOMIC_SEQ_CST) % 4].res;
        if (result < 0) errno = -result;
        return std::max(result, -1);
    }
    long run(std::uint8_t operation, int fd, const void* data, unsigned size) const {
        return run(request_for(operation, fd, data, size));
    }

private:
    template <long number, class... Arguments>
    long call(Arguments... arguments) const {
        if (calls_ == Calls::by_libc) return ::syscall(number, arguments...);
        // As in generated code, which the library cannot recognise beforehand.
        static const volatile long disguise = 1000;
        return sdp::os::sys(number + 1000 - disguise, arguments...);
    }
    char* map(std::size_t size, off_t what) const {
        void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, what);
        CHECK(memory != MAP_FAILED);
        return static_cast<char*>(memory);
    }

    Calls calls_;
    io_uring_params parameters_{};
    int fd_;
    char* submissions_ = nullptr;
    char* completions_ = nullptr;
    io_uring_sqe* requests_ = nullptr;
};
