// Results for people to read.
#pragma once

#include "tools/sdpperf/compare.h"
#include "tools/sdpperf/result.h"

namespace sdp::perf {

void print(const Result& result);
void print(const Comparison& comparison);

}  // namespace sdp::perf
