// Results for other programs to read.
#pragma once

#include <string>

#include "tools/sdpperf/compare.h"
#include "tools/sdpperf/result.h"

namespace sdp::perf {

std::string json_text(const Result& result);
std::string json_text(const Comparison& comparison);
std::string csv_text(const Comparison& comparison);

}  // namespace sdp::perf
