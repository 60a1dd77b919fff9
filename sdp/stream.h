// Sending and receiving on a tracked connection, whichever way its bytes go.
#pragma once

#include <climits>

#include "os/io_cursor.h"
#include "sdp/connection.h"

namespace sdp {

// The caller should make the call on the kernel socket itself, between enter_kernel() and
// leave_kernel().
inline constexpr long use_kernel = LONG_MIN;

// Both need the lock held, and let go of it while they wait. `flags` are those of send and recv.
// They return a count, a negative errno, or use_kernel; and never raise SIGPIPE.
long send_stream(Connection& connection, IoCursor bytes, int flags);
long receive_stream(Connection& connection, IoCursor bytes, int flags);

// Counts a send of this size, and says whether send_stream() would leave it to the kernel.
bool send_goes_to_kernel(Connection& connection, std::size_t size);

}  // namespace sdp
