// The slow paths of the lock, and the futex calls.
#include "os/lock.h"

#include <linux/futex.h>

#include <climits>

#include "os/syscall.h"

namespace sdp::os {

void Lock::wait() noexcept {
    // Most holders leave within a small copy, which is far shorter than a sleep.
    constexpr int spins = 100;
    for (int i = 0; i < spins; ++i) {
        relax();
        if (state_.load(std::memory_order_relaxed) == unlocked && try_lock()) return;
    }
    while (state_.exchange(contended, std::memory_order_acquire) != unlocked) {
        sys(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, contended, nullptr);
    }
}

void Lock::wake() noexcept { sys(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1); }

long futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Instant until) noexcept {
    const timespec deadline = to_timespec(until.time_since_epoch());
    return sys(SYS_futex, &word, FUTEX_WAIT_BITSET, expected, until == never ? nullptr : &deadline,
               nullptr, FUTEX_BITSET_MATCH_ANY);
}

void futex_wake_all(std::atomic<std::uint32_t>& word) noexcept {
    sys(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

}  // namespace sdp::os
