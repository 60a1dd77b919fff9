// Runs two endpoints against each other, with callers that behave as a plan and a seed decide.
#pragma once

#include <array>

#include "test/sim/tap.h"
#include "transfer/endpoint.h"

namespace sdp::sim {

// Odds are "one in so many", and 0 is never.
struct Habits {
    unsigned callers = 1;
    std::size_t size = 4096;  // of the largest call
    bool exact_size = false;  // of every call, in one piece
    std::size_t non_blocking_odds = 0;
    std::size_t time_out_odds = 0;
    std::size_t pause_odds = 0;  // before a call
    std::size_t peek_odds = 0;   // and as many discards, and as many that wait for a full buffer
};

// One direction.
struct Flow {
    unsigned sends = 0;
    Habits writers, readers;
    std::size_t window = transfer::max_window;
    bool starts_on_tcp = false;
    // The source, or the sink, begins a hand-back at this step of the run.
    std::optional<std::uint64_t> source_stops_at, sink_stops_at;
};

struct Plan {
    std::uint64_t seed = 0;
    std::array<transfer::Policy, 2> policies;
    std::array<Flow, 2> flows;  // by the end that sends
    bool write_first = false;   // an end reads only once its own sends are over
    bool patient = false;       // time passes only while everyone waits
    std::size_t refusal_odds = 0;
    std::size_t preemption_odds = 0;  // that the other end acts in the middle of a call
};

Plan random_plan(std::uint64_t seed);

struct Outcome {
    std::string failure;                      // empty if every promise was kept
    std::array<transfer::Tally, 2> received;  // by the end that sent
    std::uint64_t bytes = 0;
    std::uint64_t replayed_bytes = 0;
    Crossings crossings;
};

// Checks that the exact stream arrives, that no buffer is touched after its call has settled, that
// nobody sleeps through a chance to go on, and that the pair falls silent in the end.
Outcome run(Pair& pair, const Plan& plan);

}  // namespace sdp::sim
