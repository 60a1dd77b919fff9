// Draws a plan from a seed.
#include "test/sim/scenario.h"

namespace sdp::sim {
namespace {

using config::Mode;

transfer::Policy random_policy(Random& random, std::size_t scale) {
    transfer::Policy policy;
    policy.mode = random.pick({Mode::automatic, Mode::automatic, Mode::automatic, Mode::bcopy,
                               Mode::srcavail, Mode::sinkavail});
    if (!random.one_in(4)) policy.srcavail_threshold = random.size(scale);
    if (!random.one_in(4)) policy.sinkavail_threshold = random.size(scale);
    policy.shared_copy = !random.one_in(4);
    return policy;
}

Habits random_habits(Random& random, std::size_t scale) {
    const auto odds = [&random] { return random.pick<std::size_t>({0, 0, 2, 8}); };
    return {.callers = random.pick({1U, 1U, 1U, 2U, 3U}),
            .size = random.pick({scale / 2, scale, scale * 2}),
            .exact_size = random.one_in(6),
            .non_blocking_odds = random.pick<std::size_t>({0, 0, 1, 3}),
            .time_out_odds = odds(),
            .pause_odds = odds(),
            .peek_odds = 2 * odds()};
}

Flow random_flow(Random& random, std::size_t scale) {
    Flow flow;
    flow.sends = random.one_in(8) ? 0 : static_cast<unsigned>(random.between(1, 30));
    flow.writers = random_habits(random, scale);
    flow.readers = random_habits(random, scale);
    flow.window = random.pick({transfer::min_window, std::size_t{200'000}, transfer::max_window});
    flow.starts_on_tcp = random.one_in(3);
    const std::uint64_t moment = random.between(0, random.pick<std::size_t>({30, 300, 1000}));
    if (random.one_in(4)) flow.source_stops_at = moment + random.below(10);
    if (random.one_in(4)) flow.sink_stops_at = moment + random.below(10);
    return flow;
}

}  // namespace

Plan random_plan(std::uint64_t seed) {
    Random random{seed * 3};
    // Small runs are cheap and meet the same races; large ones fill windows and lanes.
    const std::size_t scale =
        random.one_in(12) ? 150'000 : random.pick<std::size_t>({8, 300, 5000, 20'000});
    Plan plan;
    plan.seed = seed;
    for (transfer::Policy& policy : plan.policies) policy = random_policy(random, scale);
    if (random.one_in(2)) plan.policies[1] = plan.policies[0];
    for (Flow& flow : plan.flows) flow = random_flow(random, scale);
    plan.patient = random.one_in(3);
    plan.refusal_odds = random.pick<std::size_t>({0, 0, 0, 3, 20});
    plan.preemption_odds = random.pick<std::size_t>({0, 1, 2, 8});
    return plan;
}

}  // namespace sdp::sim
