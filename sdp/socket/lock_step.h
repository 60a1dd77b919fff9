// Sending in a process that may write to the socket through an io_uring that nobody has seen yet.
// Such bytes go by TCP at once, so none of ours may be there for them to overtake.
#pragma once

#include "sdp/socket/connection.h"

namespace sdp::lock_step {

// Pins the connection if its fabric, or the process's luck so far, rules a lock step out.
void admit(Connection& connection);

// These two may let go of the lock. Neither is needed once code_survey::all_is_harmless().

// Ends the offload if TCP has been written to since the seam.
void before_send(Connection& connection);
// Returns once the reader has what was sent, or TCP has.
void after_send(Connection& connection);

}  // namespace sdp::lock_step
