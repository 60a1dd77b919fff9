// The meeting of two ends on one host.
#pragma once

#include "sdp/meeting.h"

namespace sdp {

// Null if memory has run out.
std::unique_ptr<Meeting> begin_shm_meeting(const tcp::FourTuple& ends);

void shm_meeting_after_fork_in_child();

}  // namespace sdp
