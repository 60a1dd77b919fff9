// A futex mutex that works before constructors have run and can be reset in a forked child.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "os/clock.h"

namespace sdp::os {

class Lock {
public:
    void lock() noexcept {
        if (!try_lock()) [[unlikely]]
            wait();
    }
    bool try_lock() noexcept {
        std::uint32_t expected = unlocked;
        return state_.compare_exchange_strong(expected, locked, std::memory_order_acquire);
    }
    void unlock() noexcept {
        if (state_.exchange(unlocked, std::memory_order_release) == contended) [[unlikely]]
            wake();
    }
    // For a forked child, in which the thread that held the lock does not exist.
    void reset() noexcept { state_.store(unlocked, std::memory_order_relaxed); }

private:
    enum : std::uint32_t { unlocked, locked, contended };
    void wait() noexcept;
    void wake() noexcept;

    std::atomic<std::uint32_t> state_{unlocked};
};

// Releases a held lock for a scope, and takes it again on every way out, cancellation included.
class Unlocked {
public:
    explicit Unlocked(Lock& lock) noexcept : lock_{lock} { lock_.unlock(); }
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;
    ~Unlocked() { lock_.lock(); }

private:
    Lock& lock_;
};

// These work across processes. The wait returns 0 or a negative errno.
long futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Instant until) noexcept;
void futex_wake_all(std::atomic<std::uint32_t>& word) noexcept;

}  // namespace sdp::os
