// Decides when zero copy pays, from thresholds and from what this connection has measured.
#pragma once

#include <cstdint>
#include <optional>

#include "config/settings.h"
#include "os/clock.h"

namespace sdp::transfer {

using config::Mode;

struct Policy {
    Mode mode = Mode::automatic;
    // A size is obeyed; with none, timing decides above `measured_floor`.
    std::optional<std::size_t> srcavail_threshold, sinkavail_threshold;
    bool shared_copy = true;
    // Zero copy must register its buffers, so it is never the first guess, and may lose by far.
    bool registers = false;

    // Below this, one system call or registration costs more than two copies on any machine.
    static constexpr std::size_t measured_floor = 32 << 10;
    static constexpr std::size_t unreachable = ~std::size_t{0};

    // The smallest transfer that may go by `kind`.
    [[nodiscard]] std::size_t threshold(Mode kind) const {
        if (mode != Mode::automatic) return mode == kind ? 1 : unreachable;
        return (kind == Mode::srcavail ? srcavail_threshold : sinkavail_threshold)
            .value_or(measured_floor);
    }
    [[nodiscard]] bool measures(Mode kind) const {
        return mode == Mode::automatic &&
               !(kind == Mode::srcavail ? srcavail_threshold : sinkavail_threshold);
    }
};

// After a failure, sits out a number of turns that grows with each further one.
class Backoff {
public:
    explicit constexpr Backoff(std::uint32_t longest) : longest_{longest} {}

    void failed() {
        skip_ = penalty_;
        penalty_ = std::min(penalty_ * 4, longest_);
    }
    void succeeded() {
        skip_ = 0;
        penalty_ = std::max(penalty_ / 2, 1U);
    }
    // Uses up a turn.
    bool ready() {
        if (skip_ == 0) return true;
        --skip_;
        return false;
    }

private:
    std::uint32_t longest_;
    std::uint32_t penalty_ = 1;
    std::uint32_t skip_ = 0;
};

// Races BCopy against zero copy. The leader runs nearly all the time, and now and then the other
// gets one lap. A lap's cost is wall time per delivered byte, so it includes all that a mode does
// to the program: copies, wake-ups, and lost overlap between writer and reader.
class Race {
public:
    static constexpr Duration lap_time = std::chrono::milliseconds{2};
    static constexpr Duration warm_up_time = std::chrono::milliseconds{1};
    static constexpr std::uint32_t lap_sends = 4;
    static constexpr std::uint32_t most_laps_between_trials = 64;

    explicit Race(const Policy& policy = {}) : registers_{policy.registers} {}

    // Whether this send should go by zero copy. `delivered()` gives the bytes that the peer has
    // taken so far, and is called only when a lap ends.
    template <class Delivered>
    bool choose(std::size_t size, Instant now, Delivered delivered) {
        if (!started_) start(size);
        ++sends_;
        offered_ += size;
        // Across a network a large send takes long, and one of them is a fair sample.
        const bool enough = sends_ > (registers_ ? 0 : warming_up_ ? 2 : lap_sends);
        const bool over = enough && now - lap_start_ >= (warming_up_ ? warm_up_time : lap_time);
        if (over) end_lap(now, delivered());
        return zero_copy_leads_ != on_trial_;
    }

    [[nodiscard]] bool zero_copy_leads() const { return zero_copy_leads_; }

private:
    void start(std::size_t size);
    void end_lap(Instant now, std::uint64_t delivered);
    void end_leader_lap(double cost);
    void end_trial(double cost);

    bool registers_;
    bool started_ = false;
    bool zero_copy_leads_ = false;
    bool on_trial_ = false;
    bool warming_up_ = true;  // a lap that counts for nothing, while rings fill or drain
    bool challenger_won_last_ = false;
    std::uint32_t sends_ = 0;
    std::uint32_t changed_laps_ = 0;
    std::uint32_t laps_between_trials_ = 1;
    std::uint32_t laps_until_trial_ = 1;
    std::uint64_t offered_ = 0;
    std::uint64_t delivered_at_start_ = 0;
    std::uint64_t usual_size_ = 0;
    double leader_cost_ = 0;  // the better of its last two laps
    double last_lap_cost_ = 0;
    double cost_at_trial_ = 0;  // the leader's, when the last trial began
    Instant lap_start_{};
};

// How long a sink across a network takes for a Read, registration included. Nothing shows meanwhile
// that it is at work.
class ReadPace {
public:
    void note(std::size_t bytes, Duration took);
    // With a margin.
    [[nodiscard]] Duration allowance(std::size_t bytes) const {
        return Duration{static_cast<long>(2 * nanoseconds_per_byte_ * static_cast<double>(bytes))};
    }

private:
    double nanoseconds_per_byte_ = 1;
};

// How long an advertisement may go unanswered, with `backlog` bytes still ahead of it.
Duration patience(const Policy& policy, std::size_t size, std::size_t backlog);

}  // namespace sdp::transfer
