// Saves a comparison as PREFIX.json, PREFIX.csv and, by gnuplot, PREFIX.png.
#pragma once

#include <string>

#include "tools/sdpperf/compare.h"

namespace sdp::perf {

// Throws if the files could not be written, so that a sweep is not run in vain.
void require_writable(const std::string& prefix);
void save(const Comparison& comparison, const std::string& prefix);

}  // namespace sdp::perf
