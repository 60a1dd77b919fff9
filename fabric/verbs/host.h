// What RDMA needs of this host, besides a device.
#pragma once

#include <cstddef>

namespace sdp::fabric::verbs {

// How much this process may pin.
std::size_t locked_memory_limit();

// Whether fork leaves pinned pages where the device has them. Before Linux 5.12, the parent's next
// write could move one away. rdma-core must be loaded, since it knows of backports.
bool fork_is_safe();

// Whether iwpmd has its port. Without it, an iWARP card that listens on a TCP connection's port may
// take that connection's packets.
bool port_mapper_runs();

}  // namespace sdp::fabric::verbs
