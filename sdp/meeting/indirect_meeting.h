// The meeting of two ends on one host that have no mirrored four-tuple to meet by: a rule has
// changed the destination, or they are in different network namespaces.
#pragma once

#include "sdp/kernel/syn.h"
#include "sdp/meeting/meeting.h"

namespace sdp::indirect_meeting {

// Each gives null if memory has run out.

// For a server whose client is in our namespace, and sees the connection as `as_dialled` mirrored.
std::unique_ptr<Meeting> await_nearby(const tcp::FourTuple& ends, const tcp::FourTuple& as_dialled);
std::unique_ptr<Meeting> await_in_directory(const tcp::FourTuple& ends, std::uint32_t syn_stamp);

// Where a client looks for its server.
struct Search {
    bool nearby = false;
    std::optional<StampRange> in_directory{};
    // What to say while nobody answers. Anything but no_peer means that nobody is expected to.
    Reason silence = Reason::no_peer;
};
std::unique_ptr<Meeting> seek(const tcp::FourTuple& ends, const Search& search);

}  // namespace sdp::indirect_meeting
