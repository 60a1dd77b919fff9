// What the service thread does for RDMA: it passes on the hub's events, and keeps time.
#pragma once

#include <cstdint>

#include "fabric/verbs/device.h"
#include "os/clock.h"
#include "sdp/reason.h"

namespace sdp::verbs_service {

// Opens the hub and starts the service thread, if that is still to do.
fabric::verbs::Failure start();
// Has the service thread attend to that connection then. It cannot be taken back.
void attend_at(Instant when, std::uint32_t cookie);

// For a channel of the verbs fabric, each time the service thread attends to its connection.
void watch_path(fabric::Channel& channel, std::uint32_t cookie);
Reason zero_copy_reason(const fabric::Channel& channel);

// With every connection locked.
void before_fork() noexcept;
void after_fork_in_parent() noexcept;
void after_fork_in_child() noexcept;

}  // namespace sdp::verbs_service
