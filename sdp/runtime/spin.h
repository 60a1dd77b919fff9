// Spinning or yielding before a sleep, for as long as that pays.
#pragma once

#include <algorithm>
#include <cstdint>

#include "os/clock.h"
#include "os/cpu_quota.h"
#include "os/syscall.h"

namespace sdp {

// Remembers how a thread's spins have ended. A spin in vain costs about four times what a good one
// saves, so spinning stops when more than one in five fails: as when both ends share a core, or
// requests are far apart. From then on only a rare probe spins. Yields are judged alike.
class SpinJudge {
public:
    // If so, it uses up a turn of that.
    bool rests() {
        if (score_ > 0 || rest_ == 0) return false;
        --rest_;
        return true;
    }
    [[nodiscard]] bool sure() const { return score_ == best_score; }
    void paid() {
        if (score_ == best_score) {
            next_rest_ = shortest_rest;
        } else {
            ++score_;
        }
    }
    // `cheaply`: it cost no more than a good one saves.
    void wasted(bool cheaply = false) {
        score_ = std::max(score_ - (cheaply ? 1 : penalty), 0);
        if (score_ > 0) return;
        rest_ = next_rest_;
        next_rest_ = std::min(next_rest_ * 2, longest_rest);
    }

private:
    static constexpr int best_score = 16;
    static constexpr int penalty = 4;
    static constexpr std::uint32_t shortest_rest = 2;
    static constexpr std::uint32_t longest_rest = 512;

    int score_ = penalty;
    std::uint32_t rest_ = 0;
    std::uint32_t next_rest_ = shortest_rest;
};

// Under a quota, time spent spinning is taken from the program's own work. So a spin pays only
// while it is shorter than the CPU time of a sleep and a wake-up on a fast machine.
inline Duration spin_allowance(Duration wanted, os::CpuQuota& quota, Instant now) {
    constexpr Duration cost_of_sleep = std::chrono::microseconds{5};
    return wanted > cost_of_sleep && quota.binds(now) ? cost_of_sleep : wanted;
}

// For a process that schedules its own tasks on several threads, which wake each other for each.
void spin_beside_own_scheduler();

// How one kind of a thread's waits has gone.
struct WaitHabit {
    SpinJudge spins, yields;
    bool crowded = false;  // another thread took the processor at its last yields

    // For a wait that takes the short cut. True if it has yielded, as it was sure to pay.
    bool yield_at_once();
};

// What one wait does before it sleeps. It spins while nobody else wants the processor. In a crowd
// the peer is seldom running, so it yields a few times instead.
class Spin {
public:
    // Whether to pause() and look once more, without sleeping.
    bool goes_on(WaitHabit& habit, Duration longest) {
        if (state_ == State::fresh) begin(habit, longest);
        if (state_ == State::yielding && pauses_ >= most_yields) {
            habit_->yields.wasted();
            state_ = State::over;
        }
        return state_ != State::over;
    }

    // With no lock held. A spin reads the clock only every `stride` pauses, so a quick answer costs
    // no reading at all.
    void pause(std::uint32_t stride) {
        if (state_ == State::yielding) return yield();
        os::relax();
        count(stride);
    }
    // In place of a pause, so that news which turn out to be none cannot prolong it for ever.
    void count(std::uint32_t stride) {
        if (++pauses_ % stride == 0 && state_ == State::spinning) check_time();
    }
    // Whether that may have taken long.
    [[nodiscard]] bool yielding() const { return state_ == State::yielding; }

    // What was waited for has come.
    void succeeded() {
        if (state_ == State::yielding) habit_->yields.paid();
        // With nobody to yield to, the yields were only a slow spin.
        if (state_ == State::spinning || (state_ == State::yielding && !habit_->crowded))
            habit_->spins.paid();
        state_ = State::fresh;
    }

private:
    enum class State : std::uint8_t { fresh, spinning, yielding, over };
    static constexpr std::uint32_t most_yields = 4;

    void begin(WaitHabit& habit, Duration longest);
    void check_time();
    void yield();

    State state_ = State::fresh;
    std::uint32_t pauses_ = 0;
    WaitHabit* habit_ = nullptr;
    Duration longest_{};
    Instant until_ = never;
    Instant next_yield_ = never;
};

}  // namespace sdp
