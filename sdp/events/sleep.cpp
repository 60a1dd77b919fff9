// The sleeping system calls, and the pool of bells.
#include "sdp/events/sleep.h"

#include <linux/futex.h>
#include <pthread.h>

#include <new>

#include "os/lock.h"
#include "os/syscall.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"

namespace sdp {
namespace {

constexpr std::size_t kernel_sigset_size = 8;

constinit std::atomic<bool> has_epoll_pwait2{true};
constexpr int most_spare_bells = 8;
constinit os::Lock pool_lock;
constinit int spare_bells = 0;
constinit BorrowedBell::Pooled* pool = nullptr;

SDP_FORK_PART(
    part, .rank = runtime::Rank::bell_pool, .in_child = [] {
        pool_lock.reset();
        pool = nullptr;
        spare_bells = 0;
    });

BorrowedBell::Pooled* take_spare() {
    const std::lock_guard hold{pool_lock};
    if (pool == nullptr) return nullptr;
    --spare_bells;
    return std::exchange(pool, pool->next);
}

// A cancellation point, made as libc makes its own. Never inlined, because unwinding may start at
// any instruction here, which a function with cleanups does not allow.
[[gnu::noinline]] long cancellable(long number, long a, long b, long c, long d, long e, long f) {
    int type = 0;
    // NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous)
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    const long result = os::raw_syscall(number, a, b, c, d, e, f);
    pthread_setcanceltype(type, nullptr);
    return result;
}

template <class... Arguments>
long sleep_in(long number, Arguments... arguments) {
    const long result = cancellable(number, os::to_register(arguments)...);
    the_runtime->attend_within_call();
    return result;
}

// The kernel tells only the first of several handlers which mask the thread will return to.
class OwnMask {
public:
    explicit OwnMask(const sigset_t* mask) {
        if (mask == nullptr) return;
        std::uint64_t blocked = 0;
        os::sys(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, &blocked, sizeof blocked);
        this_thread.blocked_outside_sleep = blocked;
    }
    OwnMask(const OwnMask&) = delete;
    OwnMask& operator=(const OwnMask&) = delete;
    ~OwnMask() { this_thread.blocked_outside_sleep.store(0, std::memory_order_relaxed); }
};

// The time-out to pass to the kernel. It is never null, so that parking can cut it short.
timespec* limit_for(Instant until, const sigset_t* mask) {
    constexpr Duration ages = std::chrono::hours{24 * 365};
    until = the_runtime->end_of_sleep(until);
    this_thread.sleep_limit = os::to_timespec(until == never ? ages : until - os::now());
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (signal_parked(mask)) this_thread.sleep_limit = {};
    return &this_thread.sleep_limit;
}

}  // namespace

long sleep_on_futex(std::atomic<std::uint32_t>& word, std::uint32_t expected, Instant until) {
    struct Forget {
        ~Forget() { this_thread.futex.store(nullptr, std::memory_order_relaxed); }
    } const forget;
    this_thread.futex.store(&word, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (signal_parked()) return -EAGAIN;
    until = the_runtime->end_of_sleep(until);
    const timespec deadline = os::to_timespec(until.time_since_epoch());
    return sleep_in(SYS_futex, &word, FUTEX_WAIT_BITSET, expected,
                    until == never ? nullptr : &deadline, nullptr, FUTEX_BITSET_MATCH_ANY);
}

long sleep_in_poll(std::span<pollfd> fds, Instant until, const sigset_t* mask) {
    const OwnMask own{mask};
    return sleep_in(SYS_ppoll, fds.data(), fds.size(), limit_for(until, mask), mask,
                    kernel_sigset_size, 0);
}

long sleep_in_epoll(int epoll_fd, std::span<epoll_event> events, Instant until,
                    const sigset_t* mask) {
    if (has_epoll_pwait2.load(std::memory_order_relaxed)) {
        const OwnMask own{mask};
        const long count = sleep_in(SYS_epoll_pwait2, epoll_fd, events.data(), events.size(),
                                    limit_for(until, mask), mask, kernel_sigset_size);
        if (count != -ENOSYS && count != -EPERM) return count;
        has_epoll_pwait2.store(false, std::memory_order_relaxed);
    }
    pollfd nothing{.fd = -1, .events = 0, .revents = 0};
    return sleep_in_epoll(epoll_fd, events, nothing, until, mask);
}

long sleep_in_epoll(int epoll_fd, std::span<epoll_event> events, pollfd& beside, Instant until,
                    const sigset_t* mask) {
    std::array fds{pollfd{.fd = epoll_fd, .events = POLLIN, .revents = 0}, beside};
    const long ready = sleep_in_poll({fds.data(), beside.fd < 0 ? 1U : 2U}, until, mask);
    beside = fds[1];
    if (ready <= 0 || fds[0].revents == 0) return std::min(ready, 0L);
    return os::sys(SYS_epoll_pwait, epoll_fd, events.data(), events.size(), 0, nullptr, 0);
}

os::Bell* BorrowedBell::get() {
    if (pooled_ == nullptr) pooled_ = take_spare();
    if (pooled_ == nullptr) {
        runtime::Budget::Share share = the_runtime->budgets.take_bell();
        if (share) pooled_ = new (std::nothrow) Pooled{std::move(share)};
    }
    return pooled_ != nullptr && pooled_->bell.open() ? &pooled_->bell : nullptr;
}

BorrowedBell::~BorrowedBell() {
    if (pooled_ == nullptr) return;
    const std::lock_guard hold{pool_lock};
    if (spare_bells == most_spare_bells) {
        delete pooled_;
        return;
    }
    ++spare_bells;
    pooled_->next = std::exchange(pool, pooled_);
}

bool BorrowedBell::close_spares() {
    bool any = false;
    for (; const Pooled* spare = take_spare(); any = true) delete spare;
    return any;
}

}  // namespace sdp
