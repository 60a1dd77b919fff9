// A candidate's socket whose four-tuple does not mirror ours, or lies in another network namespace.
#pragma once

#include "os/own_fd.h"
#include "sdp/kernel/other_end.h"
#include "sdp/runtime/budget.h"

namespace sdp {

struct Candidate {
    // Those that would mirror it. The scope is the device to which it is bound.
    tcp::FourTuple ends;
    // Lent by the candidate, and shows only that socket. None within our own namespace.
    os::OwnFd probe{};
    runtime::Budget::Share share{};
};

}  // namespace sdp
