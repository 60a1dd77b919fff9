// The state that the callers of a run share: the two ends, their streams, and the time.
#pragma once

#include <deque>

#include "test/sim/scenario.h"

namespace sdp::sim {

// What one direction has carried, and the TCP connection beside it.
struct Stream {
    struct Sighting {
        std::size_t offset;
        std::vector<std::byte> bytes;
    };

    std::vector<std::byte> sent;
    std::size_t received = 0;
    // A zero-copy sender learns late what it has sent, so these are compared at the end.
    std::vector<Sighting> sightings;
    unsigned sends_left = 0;
    unsigned sends_under_way = 0;

    std::vector<std::byte> tcp;
    std::size_t tcp_read = 0;

    [[nodiscard]] bool all_sent() const { return sends_left == 0 && sends_under_way == 0; }
    [[nodiscard]] bool over() const { return all_sent() && received >= sent.size(); }
};

struct End {
    End(fabric::Channel& channel, const Plan& plan, unsigned index, Random& random,
        Crossings& crossings)
        : tap{channel, random, plan.refusal_odds, crossings},
          endpoint{tap, plan.policies[index], index == 0, transfer::max_window} {}

    // What the layer above owes its sleepers, because no fabric knows of it.
    void wake(fabric::Side side) { ++wakes[side - 1]; }

    Tap tap;
    transfer::Endpoint endpoint;
    std::array<std::uint64_t, 2> wakes{};
    std::array<unsigned, 2> holders{};  // calls whose buffers the protocol has, by side
};

struct World {
    const Plan& plan;
    Random random{plan.seed};
    Instant now{std::chrono::seconds{1}};
    std::array<Stream, 2> streams{};  // by the end that sends
    std::array<std::unique_ptr<End>, 2> ends{};
};

}  // namespace sdp::sim
