// `sdpperf compare`: the same tests over a range of sizes in each mode.
#pragma once

#include <cstddef>
#include <vector>

#include "tools/sdpperf/client.h"
#include "tools/sdpperf/result.h"

namespace sdp::perf {

inline constexpr std::size_t max_sizes = 64;
inline constexpr std::size_t max_rounds = 99;

struct Sweep {
    Spec base;
    std::vector<Test> tests{Test::rr, Test::stream};
    std::vector<std::size_t> sizes{64,       1 << 10,   4 << 10, 16 << 10,
                                   64 << 10, 256 << 10, 1 << 20, 4 << 20};
    std::vector<Mode> modes{Mode::tcp, Mode::bcopy, Mode::srcavail, Mode::sinkavail,
                            Mode::automatic};
    std::size_t rounds = 1;
};

// One test at one size: for each mode in the sweep's order, the round with the median rate.
using Row = std::vector<Result>;
using Comparison = std::vector<Row>;

// Shows its progress on standard error.
Comparison compare(const Sweep& sweep, const Server& server);

}  // namespace sdp::perf
