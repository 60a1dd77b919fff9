// Choosing between a spin and yields, and yielding.
#include "sdp/runtime/spin.h"

#include <sched.h>

#include <array>
#include <utility>

#include "os/syscall.h"
#include "sdp/runtime/yield_account.h"

namespace sdp {
namespace {

// A spin that has lasted so long asks whether another thread wants the processor.
constexpr Duration spin_between_yields = std::chrono::microseconds{4};

struct SpinStyle {
    int stretch;  // of the setting
    Duration before_first_yield;
    bool wastes_cheaply;
};
constexpr SpinStyle plain_style{1, spin_between_yields, false};
// Such a scheduler's own threads take a yield every few microseconds, which would pass for a crowd.
// And a sleep costs about four wake-ups there, since those threads go to sleep as well.
constexpr SpinStyle scheduler_style{4, std::chrono::hours{1}, false};
// With several processors, one sleep also lets them go idle, which makes the next spins fail too.
constexpr SpinStyle spread_scheduler_style{4, std::chrono::hours{1}, true};
constinit std::atomic<const SpinStyle*> spin_style{&plain_style};

constinit std::array<YieldAccount, 256> accounts;
// The quickest that one has been.
constinit std::atomic<Duration> cost_of_system_call{Duration::max()};

// Under the other policies a yield reaches only equals, or gives the rest of a period away.
bool is_scheduled_fairly() {
    const Instant began = os::now();
    const long policy = os::sys(SYS_sched_getscheduler, 0) & ~SCHED_RESET_ON_FORK;
    if (const Duration cost = os::now() - began; cost < cost_of_system_call.load())
        cost_of_system_call = cost;
    return policy == SCHED_OTHER || policy == SCHED_BATCH || policy == SCHED_IDLE;
}

enum class Yielded : std::uint8_t { not_at_all, to_nobody, to_another };

// `again`: this thread's last yield went to another.
Yielded give_way(bool again) {
    YieldAccount& account = accounts[static_cast<unsigned>(::sched_getcpu()) % accounts.size()];
    Instant left = os::now();
    if (!account.leave(left)) return Yielded::not_at_all;
    if (!again) {
        if (!is_scheduled_fairly()) return Yielded::not_at_all;
        left = os::now();
    }
    os::sys(SYS_sched_yield);
    const Instant back = os::now();
    // By machine, a yield to nobody costs 2 to 7 system calls, and two switches cost 10 to 15.
    if ((back - left) / 9 < cost_of_system_call.load(std::memory_order_relaxed))
        return Yielded::to_nobody;
    account.come_back(back);
    return Yielded::to_another;
}

}  // namespace

void spin_beside_own_scheduler() {
    cpu_set_t allowed{};
    os::sys(SYS_sched_getaffinity, 0, sizeof allowed, &allowed);
    spin_style = CPU_COUNT(&allowed) == 1 ? &scheduler_style : &spread_scheduler_style;
}

bool WaitHabit::yield_at_once() {
    return spins.rests() && (crowded = give_way(true) == Yielded::to_another);
}

void Spin::begin(WaitHabit& habit, Duration longest) {
    habit_ = &habit;
    longest_ = longest;
    pauses_ = 0;
    until_ = never;
    state_ = State::over;
    if (longest.count() == 0) return;
    if (habit.spins.rests()) {
        if (!habit.yields.rests()) state_ = State::yielding;
    } else if (std::exchange(habit.crowded, false)) {
        // It sleeps instead, since a wake-up lets the kernel move it to an idle processor.
        habit.spins.wasted();
    } else {
        state_ = State::spinning;
    }
}

void Spin::check_time() {
    const Instant now = os::now();
    const SpinStyle& style = *spin_style.load(std::memory_order_relaxed);
    if (until_ == never) {
        until_ = now + spin_allowance(style.stretch * longest_, *os::cpu_quota, now);
        next_yield_ = now + style.before_first_yield;
    }
    if (now >= until_) {
        habit_->spins.wasted(style.wastes_cheaply);
        state_ = State::over;
    } else if (now >= next_yield_) {
        next_yield_ = now + 3 * spin_between_yields;
        if (give_way(false) != Yielded::to_another) return;
        habit_->spins.wasted();
        habit_->crowded = true;
        state_ = State::yielding;
        pauses_ = 1;
    }
}

void Spin::yield() {
    const Yielded yielded = give_way(habit_->crowded);
    habit_->crowded = yielded == Yielded::to_another || (pauses_ > 0 && habit_->crowded);
    ++pauses_;
    if (yielded == Yielded::not_at_all) state_ = State::over;
}

}  // namespace sdp
