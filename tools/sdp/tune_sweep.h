// Measures, by way of sdpperf, where zero copy overtakes BCopy.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sdp::tools {

struct SweepPoint {
    std::size_t size;
    double bytes_per_second;
    std::string fallback;  // the reason and its remedy, if the mode did not carry the bytes
};

// One mode's points, by rising size.
using Curve = std::vector<SweepPoint>;

struct Curves {
    Curve bcopy, srcavail, sinkavail;
};

// `options` go to `sdpperf compare`, which shows its progress and its errors on standard error.
Curves sweep_modes(const std::vector<std::string>& options);

// The size from which `zero_copy` is best used, or nothing if it pays at none.
std::optional<std::size_t> crossover(const Curve& bcopy, const Curve& zero_copy);

}  // namespace sdp::tools
