// What one end saw during the measured phase.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tools/common/record_fields.h"

namespace sdp::perf {

using tools::carriers;
using tools::counters;

inline constexpr auto fabric_names = std::to_array<std::string_view>({"none", "shm", "verbs"});

struct Latency {
    double mean, p50, p90, p99, p999, max;  // microseconds
};

struct EndReport {
    double seconds = 0, cpu_seconds = 0;
    std::uint64_t sent_bytes = 0, received_bytes = 0;
    std::optional<Latency> latency;
    // Summed over the connections. Absent if the library tracked none of them.
    std::optional<Record> record;
};

// Adds to `total` what a connection did between two of its records.
void add_difference(Record& total, const Record& before, const Record& after);

}  // namespace sdp::perf
