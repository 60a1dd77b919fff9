// A peer that misbehaves as a script of arbitrary bytes says. Shared by the tests and the fuzzers.
#pragma once

#include "transfer/link.h"

namespace sdp::sim {

// Each drives a whole endpoint through calls meanwhile, and gives its fault at the end. They throw
// a Violation if it writes outside a buffer, or is stuck with bytes that it cannot deliver.
transfer::Fault send_bad_messages(ConstBytes script);
transfer::Fault scribble_on_segment(ConstBytes script);

}  // namespace sdp::sim
