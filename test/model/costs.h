// What things cost in the link model. docs/rdma.md has the sources.
#pragma once

#include <array>
#include <string_view>

namespace sdp::model {

struct Costs {
    double gigabits = 100;
    double latency_us = 2;
    double packet_payload = 4096, packet_overhead = 82;  // RoCE v2, with Ethernet's gap
    double card_messages_per_us = 215;
    double core_messages_per_us = 5;
    double register_us = 16, register_ns_per_byte = 0.06, deregister_us = 40;
    double set_up_us = 1500;
    double interrupt_us = 10;
    double spin_us = 50;
    // One copy's rate for calls of up to 1 MiB, and for larger ones, which miss the cache.
    double copy_gigabytes = 24, cold_copy_gigabytes = 17;
    // What an early offload starts with, and what a hand-back is sure to fit.
    double window = 128 << 10, replay_room = 3 << 20;
};

struct CostName {
    std::string_view name;
    double Costs::*member;
};

inline constexpr std::array cost_names{
    CostName{"gigabits", &Costs::gigabits},
    CostName{"latency_us", &Costs::latency_us},
    CostName{"packet_payload", &Costs::packet_payload},
    CostName{"packet_overhead", &Costs::packet_overhead},
    CostName{"card_messages_per_us", &Costs::card_messages_per_us},
    CostName{"core_messages_per_us", &Costs::core_messages_per_us},
    CostName{"register_us", &Costs::register_us},
    CostName{"register_ns_per_byte", &Costs::register_ns_per_byte},
    CostName{"deregister_us", &Costs::deregister_us},
    CostName{"set_up_us", &Costs::set_up_us},
    CostName{"interrupt_us", &Costs::interrupt_us},
    CostName{"spin_us", &Costs::spin_us},
    CostName{"copy_gigabytes", &Costs::copy_gigabytes},
    CostName{"cold_copy_gigabytes", &Costs::cold_copy_gigabytes},
    CostName{"window", &Costs::window},
    CostName{"replay_room", &Costs::replay_room},
};

}  // namespace sdp::model
