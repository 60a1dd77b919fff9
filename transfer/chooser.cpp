// The race between BCopy and zero copy, and how long an advertisement waits.
#include "transfer/chooser.h"

#include <algorithm>

namespace sdp::transfer {
namespace {

using namespace std::chrono_literals;

// Until measured, zero copy is the better guess from this size up.
constexpr std::size_t likely_zero_copy_size = 256 << 10;

// BCopy never makes a send wait, so it wins a tie. The gap between the two stops flapping.
constexpr double gain_to_take_lead = 1.08;
constexpr double gain_to_keep_lead = 1.02;
// Trials of so poor a method would take much of a short connection.
constexpr double clear_loss = 1.25;
// Where zero copy loses so badly even while it warms up, its trial ends there.
constexpr double hopeless_loss = 1.6;
// Whatever moves the leader's cost by this much, such as a peer on another core, moves its rival's.
constexpr double telling_change = 1.3;
constexpr std::uint32_t telling_laps = 3;

}  // namespace

void Race::start(std::size_t size) {
    started_ = true;
    zero_copy_leads_ = !registers_ && size >= likely_zero_copy_size;
    usual_size_ = size;
    // BCopy's first laps pay for pinning its blocks.
    if (registers_) laps_until_trial_ = 4;
}

void Race::end_lap(Instant now, std::uint64_t delivered) {
    const auto bytes =
        static_cast<double>(std::max<std::uint64_t>(delivered - delivered_at_start_, 1));
    const double cost = static_cast<double>((now - lap_start_).count()) / bytes;
    if (registers_ && on_trial_ && !zero_copy_leads_ && cost > leader_cost_ * hopeless_loss) {
        laps_between_trials_ = most_laps_between_trials;
        end_trial(cost);
    } else if (warming_up_) {
        warming_up_ = false;
    } else if (on_trial_) {
        end_trial(cost);
    } else {
        end_leader_lap(cost);
    }
    lap_start_ = now;
    delivered_at_start_ = delivered;
    sends_ = 0;
    offered_ = 0;
}

void Race::end_leader_lap(double cost) {
    const std::uint64_t size = offered_ / sends_;
    if (size > usual_size_ * 3 || size < usual_size_ / 3) {
        usual_size_ = size;
        last_lap_cost_ = 0;
        laps_between_trials_ = laps_until_trial_ = 1;
    }
    // A lap that was preempted must not hand the lead away, so a rise counts only if it lasts.
    leader_cost_ = last_lap_cost_ == 0 ? cost : std::min(cost, last_lap_cost_);
    last_lap_cost_ = cost;
    const bool changed = leader_cost_ > cost_at_trial_ * telling_change ||
                         leader_cost_ * telling_change < cost_at_trial_;
    changed_laps_ = changed ? changed_laps_ + 1 : 0;
    if (--laps_until_trial_ != 0 && changed_laps_ < telling_laps) return;
    changed_laps_ = 0;
    on_trial_ = warming_up_ = true;
    cost_at_trial_ = leader_cost_;
}

void Race::end_trial(double cost) {
    const bool challenger_won = zero_copy_leads_ ? cost < leader_cost_ * gain_to_keep_lead
                                                 : cost * gain_to_take_lead < leader_cost_;
    on_trial_ = false;
    // One lap is too noisy to change the lead: it takes two wins in a row.
    if (challenger_won && challenger_won_last_) {
        zero_copy_leads_ = !zero_copy_leads_;
        last_lap_cost_ = cost_at_trial_ = cost;
        challenger_won_last_ = false;
        laps_until_trial_ = laps_between_trials_ = 4;
        return;
    }
    warming_up_ = true;
    challenger_won_last_ = challenger_won;
    if (!challenger_won) {
        const std::uint32_t rarer = cost > leader_cost_ * clear_loss ? 8 : 2;
        laps_between_trials_ = std::min(laps_between_trials_ * rarer, most_laps_between_trials);
    }
    laps_until_trial_ = challenger_won ? 2 : laps_between_trials_;
}

// A reader that came late must not teach the source to wait ever longer.
void ReadPace::note(std::size_t bytes, Duration took) {
    constexpr double slowest = 8;  // 1 Gb/s
    if (bytes < Policy::measured_floor || took.count() <= 0) return;
    const double pace = static_cast<double>(took.count()) / static_cast<double>(bytes);
    nanoseconds_per_byte_ = std::min({pace, 2 * nanoseconds_per_byte_, slowest});
}

Duration patience(const Policy& policy, std::size_t size, std::size_t backlog) {
    // Whoever forces a mode wants it used, also when the peer is slow to be scheduled.
    if (policy.mode != Mode::automatic) return 50ms;
    // Time for a sleeping peer to wake, and to take what lies ahead at a byte per nanosecond.
    return 200us + Duration{size / 4 + backlog};
}

}  // namespace sdp::transfer
