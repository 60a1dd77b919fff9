// What the service thread does for RDMA: it passes on the hub's events, and keeps time.
#pragma once

#include <cstdint>

#include "fabric/verbs/device.h"
#include "os/clock.h"
#include "sdp/reason.h"
#include "sdp/tcp.h"

namespace sdp::verbs_service {

// Opens the hub and starts the service thread, if that is still to do.
fabric::verbs::Failure start();
// True once for each address of this host's.
bool is_new_address(const decltype(tcp::Address::host)& host);
// The kernel takes RDMA commands only under the very credentials with which a handle was opened,
// and after a change each thread has its own. Says whether the process is done with RDMA from now.
bool before_credentials_change();
bool barred();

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
