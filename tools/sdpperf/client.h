// Conducts one run: starts or calls the two ends, and gathers their reports.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tools/sdpperf/result.h"
#include "tools/sdpperf/spec.h"

namespace sdp::perf {

struct Server {
    std::string host;  // empty to start the server's end here, on loopback
    std::uint16_t port = default_port;
};

using OnInterim = std::function<void(const Interim&)>;

// Throws if either end fails, or if they disagree on how many bytes moved.
Result measure(const Spec& spec, const Server& server, const OnInterim& on_interim = {});

}  // namespace sdp::perf
