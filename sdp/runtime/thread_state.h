// What the library keeps per thread, and the guard that holds signal handlers off while it works.
#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <ctime>

#include "sdp/runtime/spin.h"

namespace sdp {

// Real-time signals that are parked. Queued again, they would lose their place, or find none.
struct HeldSignals {
    // The part of a siginfo_t that the kernel fills.
    using Info = std::array<std::byte, 48>;

    std::array<Info, 8> infos{};
    std::atomic<std::uint32_t> count{0};
};

struct ThreadState {
    // While this is set, a signal is parked until the guard ends.
    std::atomic<bool> inside{false};
    std::atomic<std::uint64_t> parked{0};        // as a signal mask
    std::atomic<bool> parked_interrupts{false};  // one of them lacks SA_RESTART
    // Parking must end a sleep that is just about to begin, so it changes this futex word, and
    // zeroes this time-out, which the kernel reads only on entry.
    std::atomic<std::atomic<std::uint32_t>*> futex{nullptr};
    timespec sleep_limit{};
    std::atomic<std::uint64_t> handled{0};  // handlers that have returned, as a signal mask
    bool maybe_vforked = false;             // a child that shares our memory also shares this
    bool is_service_thread = false;
    std::uint32_t vain_calls = 0;
    std::uint64_t hushed_bell = 0;  // its own, while it does the work that would ring that
    WaitHabit reading, writing, transferring, polling;

    std::atomic<std::uint64_t> blocked{0};  // the parked signals that the program had not blocked
    std::atomic<std::uint64_t> blocked_outside_sleep{0};  // during one that has a mask of its own
    HeldSignals held;
};

// Initial-exec, because other models may allocate on first use.
extern constinit thread_local ThreadState this_thread __attribute__((tls_model("initial-exec")));

constexpr std::uint64_t signal_bit(int number) {
    return std::uint64_t{1} << static_cast<unsigned>(number - 1);
}

inline int number_in(const HeldSignals::Info& info) {
    int number = 0;
    std::memcpy(&number, info.data() + offsetof(siginfo_t, si_signo), sizeof number);
    return number;
}

inline bool signal_parked() { return this_thread.parked.load(std::memory_order_relaxed) != 0; }

// Whether any of `signals` ends a wait that has this mask of its own, or null for none.
inline bool interrupts_wait(std::uint64_t signals, const sigset_t* mask) {
    std::uint64_t held_off = 0;
    if (signals != 0 && mask != nullptr) std::memcpy(&held_off, mask, sizeof held_off);
    return (signals & ~held_off) != 0;
}
inline bool signal_parked(const sigset_t* mask) {
    return interrupts_wait(this_thread.parked.load(std::memory_order_relaxed), mask);
}

// Runs the program's handler as the kernel would, from a thread that has the signal mask `mask`.
// Returns the mask to go on with. Whoever holds signals sets it.
inline std::uint64_t (*run_held_signal)(const HeldSignals::Info& info,
                                        std::uint64_t mask) = nullptr;

// Lets the parked signals in. Their handlers may throw, exit the thread or jump away.
void deliver_parked_signals();
// Whether this thread is in a signal handler, where it must not start a thread or load a library.
bool in_signal_handler() noexcept;

class Guard {
public:
    Guard() noexcept : outermost_{!this_thread.inside.load(std::memory_order_relaxed)} {
        this_thread.inside.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() noexcept(false) {
        if (outermost_) leave();
    }

    static void leave() {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        this_thread.inside.store(false, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (signal_parked()) [[unlikely]]
            deliver_parked_signals();
    }

private:
    bool outermost_;
};

}  // namespace sdp
