// The path through a segment. When it ends, the segment is kept for the next connection.
#pragma once

#include "sdp/meeting/kept_segments.h"
#include "sdp/meeting/meeting.h"

namespace sdp {

// It changes with the segment's layout. Ends that differ in it stay on TCP.
inline constexpr std::uint32_t segment_version = 1;

// Kept segments give way, if need be.
bool has_room_for_segment();
// Null if `fd` is no segment, or something has run out.
SegmentHold hold_new_segment(int fd, unsigned end, std::shared_ptr<fabric::shm::Peer> peer,
                             uid_t peer_user);
// Null if memory has run out.
std::unique_ptr<Path> open_shm_path(SegmentHold segment, const MeetingHost& host,
                                    const tcp::FourTuple& ends);

}  // namespace sdp
