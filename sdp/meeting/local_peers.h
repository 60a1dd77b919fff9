// The processes on this host with which we share segments.
#pragma once

#include <sys/socket.h>

#include <memory>

#include "fabric/shm/peer.h"
#include "sdp/stats/reason.h"

namespace sdp::local_peers {

// The same one for all connections to a process that can be watched. Null if memory has run out.
std::shared_ptr<fabric::shm::Peer> find(const ucred& process, bool admit) noexcept;

// One that may have no number in our PID namespace, and no bell in our network namespace.
struct Introduced {
    ucred process;
    int line;                    // a Unix socket that is connected to it
    std::uint64_t service_bell;  // no other process has the same
    int ringer;                  // that it has lent us, or negative if ours reaches its bells
};
// Null, with the reason, if we cannot ring it.
std::shared_ptr<fabric::shm::Peer> find_introduced(const Introduced& who, bool admit,
                                                   Reason& reason) noexcept;

}  // namespace sdp::local_peers
