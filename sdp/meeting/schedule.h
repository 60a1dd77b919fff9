// When a connection looks for its other end, and how often it tries again. It counts calls.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "sdp/meeting/experience.h"

namespace sdp {

class Schedule {
public:
    // A larger call is made in pieces of this size, so that it can offload midway.
    static constexpr std::size_t tcp_piece = 256 << 10;

    // Either is also for a forked child, which counts anew.
    void begin(std::uint32_t offload_after) { plan(offload_after, offload_after); }
    // With nothing to go by, a server tries its luck. A client leaves the choice to it, since the
    // server sees the connections of clients that each make only one.
    void begin(Experience& experience, bool accepted) {
        const Experience::Advice advice = experience.advise();
        basis_ = advice.basis;
        const bool guesses = basis_ == Experience::Basis::too_little && accepted;
        const std::uint32_t after = guesses ? first_guess : advice.meet_after;
        plan(after, advice.may_follow ? std::min(after, Experience::first_look) : after);
        shortest_pause_ = Experience::first_look;
        awaits_life_ = awaits_answer_ = &experience;
    }
    [[nodiscard]] Experience::Basis basis() const { return basis_; }
    // For good.
    void end() {
        over_ = true;
        pause();
    }
    // The same, but one more step is due, to drop a meeting that the caller cannot.
    void end_at_next_call() {
        over_ = true;
        next_step_ = 0;
    }
    [[nodiscard]] bool over() const { return over_; }

    void count_call() { ++calls_; }
    void count_bytes(std::size_t bytes) { calls_ += bytes / bytes_per_call; }
    [[nodiscard]] bool due() const { return calls_ >= next_step_; }
    [[nodiscard]] bool due_next() const { return calls_ + 1 >= next_step_; }
    [[nodiscard]] bool due_during(std::size_t bytes) const {
        return bytes > tcp_piece && calls_ + bytes / bytes_per_call >= next_step_;
    }

    // Whether a step only looks if the other end has begun a meeting. One of the next two follows.
    [[nodiscard]] bool only_follows() const { return calls_ < meet_after_; }
    void look_later() {
        const bool again = basis_ == Experience::Basis::too_little && 2 * calls_ < meet_after_;
        next_step_ = again ? 2 * calls_ : meet_after_;
    }
    void join() { meet_after_ = 0; }

    void step_after(std::uint64_t calls) {
        next_step_ = over_ || attempts_ >= most_attempts ? never_due : calls_ + calls;
    }
    void pause() { next_step_ = never_due; }
    [[nodiscard]] bool first_attempt() const { return attempts_ == 0; }
    void retry_later() {
        const std::uint64_t calls = calls_before_retry << (2U * attempts_);
        attempts_ = std::min<std::uint8_t>(attempts_ + 1, most_attempts);
        step_after(std::max<std::uint64_t>(calls, shortest_pause_));
    }
    void give_up() { attempts_ = most_attempts; }
    void forgive_failures() { attempts_ = 0; }

    // --- What it tells its experience. Only the first of each counts. ---
    void tell_answer(Experience::Answer answer, Reason if_none = Reason::no_peer) {
        if (awaits_answer_ != nullptr)
            std::exchange(awaits_answer_, nullptr)->note_answer(answer, if_none);
    }
    [[nodiscard]] bool owes_life() const { return awaits_life_ != nullptr; }
    // It adds the calls that it has counted itself.
    void tell_life(Experience::Life life) {
        life.calls += calls_;
        // One without a call may have been passed on, and never began a meeting in any case.
        if (owes_life() && life.calls > 0) std::exchange(awaits_life_, nullptr)->note_life(life);
    }

private:
    static constexpr std::uint64_t never_due = UINT64_MAX;
    static constexpr std::size_t bytes_per_call = Experience::bytes_per_call;
    static constexpr std::uint8_t most_attempts = 8;
    static constexpr std::uint64_t calls_before_retry = 4;
    // The guess comes just before the look, so that the look finds it.
    static constexpr std::uint32_t first_guess = Experience::first_look - 8;

    void plan(std::uint32_t meet_after, std::uint32_t first_step) {
        meet_after_ = meet_after;
        shortest_pause_ = first_step;
        calls_ = attempts_ = 0;
        step_after(first_step);
    }

    std::uint64_t calls_ = 0;
    std::uint64_t next_step_ = never_due;
    std::uint32_t meet_after_ = 0;
    std::uint32_t shortest_pause_ = 0;
    Experience* awaits_life_ = nullptr;
    Experience* awaits_answer_ = nullptr;
    std::uint8_t attempts_ = 0;
    Experience::Basis basis_ = Experience::Basis::lives;
    bool over_ = false;
};

}  // namespace sdp
