// Results for people to read.
#pragma once

#include "tools/sdpperf/compare.h"
#include "tools/sdpperf/netperf_output.h"
#include "tools/sdpperf/result.h"

namespace sdp::perf {

struct Style {
    std::optional<Unit> unit;
    std::size_t verbosity = 1;
    Selection selection;
};

void print(const Result& result, const Style& style);
void print(const Comparison& comparison);

}  // namespace sdp::perf
