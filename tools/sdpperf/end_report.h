// What one end saw during the measured phase.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tools/common/record_fields.h"
#include "tools/sdpperf/spec.h"

namespace sdp::perf {

using tools::carriers;
using tools::counters;

inline constexpr auto fabric_names = std::to_array<std::string_view>({"none", "shm", "verbs"});

struct Latency {
    double mean, p50, p90, p99, p999, max, min, stddev;  // microseconds
};

struct EndReport {
    double seconds = 0, cpu_seconds = 0;
    std::uint64_t sent_bytes = 0, received_bytes = 0;
    std::optional<Latency> latency;
    // The share of its time that the whole host was not idle. Both are 0 unless asked for.
    double host_busy = 0;
    std::size_t host_cpus = 0;
    // The first connection's, as the kernel gives them.
    Buffers first_buffers, last_buffers;
    // Summed over the connections. Absent if the library tracked none of them.
    std::optional<Record> record;
};

// A part of the measured phase, as the client saw it.
struct Interim {
    std::uint64_t bytes = 0;  // in both directions
    double seconds = 0;
    double ended_at = 0;  // since 1970
};

// Adds to `total` what a connection did between two of its records.
void add_difference(Record& total, const Record& before, const Record& after);

}  // namespace sdp::perf
