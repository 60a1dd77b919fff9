// Throughput, latency and CPU against size, with a line for each mode.
#pragma once

#include <string>

#include "tools/sdpperf/compare.h"

namespace sdp::perf {

// A gnuplot script, data included, that writes a PNG to standard output.
std::string plot_script(const Comparison& comparison);

}  // namespace sdp::perf
