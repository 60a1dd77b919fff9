// What poll and epoll ask of a connection.
#pragma once

#include <poll.h>

#include "sdp/socket/connection.h"

namespace sdp {

using stream::Readiness;

// For a managed connection. It may cease to be one in this call; the result holds anyway.
inline Readiness readiness_of(Connection& connection, std::uint32_t wanted) {
    const Readiness found = connection.offload->readiness(wanted);
    if (!connection.managed()) [[unlikely]]
        connection.tidy();
    return found;
}

// Which of `wanted` only a poll of the kernel socket will announce.
inline std::uint32_t kernel_events_of(const Connection& connection, std::uint32_t wanted) {
    return connection.offload ? connection.offload->stream.kernel_events() & wanted : wanted;
}

// Null unless a device announces its messages.
inline fabric::verbs::EventLine* line_of(const Connection& connection) {
    return connection.offload ? connection.offload->path->line : nullptr;
}

// As Watchers::arm.
inline void arm(Connection& connection, Watcher& watcher, std::uint32_t wanted) {
    Offload* offload = connection.offload.get();
    const bool has_room = (wanted & (POLLOUT | POLLWRNORM)) != 0 && offload != nullptr &&
                          offload->stream.outbound().source_takes_sends() &&
                          offload->stream.endpoint().source().writable();
    connection.watchers.arm(watcher, wanted, has_room);
}

}  // namespace sdp
