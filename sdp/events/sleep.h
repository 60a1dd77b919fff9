// Sleeps that a parked signal ends, and that pthread_cancel can unwind through.
#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <span>

#include "os/bell.h"
#include "os/clock.h"
#include "sdp/runtime/budget.h"

namespace sdp {

// Each returns what its system call does, with a negative errno on failure.
long sleep_on_futex(std::atomic<std::uint32_t>& word, std::uint32_t expected, Instant until);
long sleep_in_poll(std::span<pollfd> fds, Instant until, const sigset_t* mask);
long sleep_in_epoll(int epoll_fd, std::span<epoll_event> events, Instant until,
                    const sigset_t* mask);
// The same, which `beside` ends too.
long sleep_in_epoll(int epoll_fd, std::span<epoll_event> events, pollfd& beside, Instant until,
                    const sigset_t* mask);

// A bell for the length of one wait. A few are kept for the next.
class BorrowedBell {
public:
    BorrowedBell() = default;
    BorrowedBell(const BorrowedBell&) = delete;
    BorrowedBell& operator=(const BorrowedBell&) = delete;
    ~BorrowedBell();

    // Null if none can be had.
    os::Bell* get();
    // False if there were none.
    static bool close_spares();

    struct Pooled {
        runtime::Budget::Share share;
        os::Bell bell{};
        Pooled* next = nullptr;
    };

private:
    Pooled* pooled_ = nullptr;
};

// The sleeps of a wait that nothing is sure to end.
class Naps {
public:
    Instant next(Instant until) {
        count_ = std::min(count_ + 1, 2 * enough);
        return std::min(until, os::now() + std::chrono::milliseconds{count_ <= enough ? 1 : 10});
    }
    // Whether the wait has gone on for so long that the kernel had better take it over.
    [[nodiscard]] bool too_many() const { return count_ >= enough; }

private:
    static constexpr int enough = 100;
    int count_ = 0;
};

}  // namespace sdp
