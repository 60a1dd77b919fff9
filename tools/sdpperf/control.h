// The control messages, one line of JSON each.
//
// A worker gets an Order. A server's worker answers with its ports, and every worker finishes with
// its report, which a client's interim results may precede. An error may stand in for any of them.
// `sdpperf server` relays the same lines.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/sdpperf/end_report.h"
#include "tools/sdpperf/spec.h"

namespace sdp::perf {

// One for each connection, so that the ends agree on which is which.
using Ports = std::vector<std::uint32_t>;

struct Order {
    Spec spec;
    Role role = Role::server;
    std::string host;  // where the server listens
    Ports ports;       // for the client
};

// For whatever should come at once, allowing for a process's start on an emulated machine.
inline constexpr double answer_seconds = 20;

std::string encode(const Order& order);
std::string encode(const Ports& ports);
std::string encode(const Interim& interim);
std::string encode(const EndReport& report);
std::string encode_error(std::string_view cause);

// These throw on a line that is malformed, out of range, or an error.
Order decode_order(std::string_view line);
Ports decode_ports(std::string_view line, const Spec& spec);
// Nothing for another message.
std::optional<Interim> decode_interim(std::string_view line);
EndReport decode_report(std::string_view line);

}  // namespace sdp::perf
