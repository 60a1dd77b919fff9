// The names of states and events, for traces and for the report of what was never reached.
#pragma once

#include <array>
#include <bit>

#include "sdp/stream/stream.h"

namespace sdp::sim {

inline constexpr std::array inbound_names{"OnTcp",    "Invited",   "OnSdp",     "Draining",
                                          "Resuming", "Leftovers", "HandedBack"};
inline constexpr std::array outbound_names{"OnTcp", "Held", "OnSdp", "Replaying", "HandedBack"};
inline constexpr std::array event_names{"News",     "Permit",      "Release",  "SocketEvents",
                                        "PeerDied", "RoomChanged", "HandBack", "ShutDown",
                                        "Deadline", "Tick",        "Hurry",    "GiveUp",
                                        "Reset",    "Spill",       "FailOver"};
static_assert(inbound_names.size() == std::variant_size_v<stream::in::State>);
static_assert(outbound_names.size() == std::variant_size_v<stream::out::State>);
static_assert(event_names.size() == std::variant_size_v<stream::Event>);

// Calls visit(direction, from, to) for each bit.
template <class Visit>
void each_transition(std::uint64_t inbound, std::uint64_t outbound, Visit visit) {
    const auto walk = [&visit](const char* direction, std::uint64_t bits, const auto& names) {
        for (; bits != 0; bits &= bits - 1) {
            const auto bit = static_cast<std::size_t>(std::countr_zero(bits));
            visit(direction, names.at(bit / 8), names.at(bit % 8));
        }
    };
    walk("inbound", inbound, inbound_names);
    walk("outbound", outbound, outbound_names);
}

}  // namespace sdp::sim
