// The process's use of RDMA: the hub's events, and what a change of user does to it.
#pragma once

#include <cstdint>

#include "fabric/verbs/device.h"

namespace sdp::verbs_service {

// Opens the hub and starts the runtime, if that is still to do.
fabric::verbs::Failure start();
// After the service thread was replaced: the set-up threads must not keep its old privileges.
void renew_crew();
// Once the runtime has stopped: ends those threads, and lets go of what no connection has.
void wind_up();
// The kernel takes RDMA commands only under the very credentials with which a handle was opened,
// and after a change each thread has its own. Says whether the process is done with RDMA from now.
bool before_credentials_change();
bool barred();
// Whether rdma-core is at work, which calls malloc under the library's locks.
bool in_use();

}  // namespace sdp::verbs_service
