// The process that is one end of one run.
#pragma once

namespace sdp::perf {

// Takes an Order from the socket on standard input, carries it out, and returns the exit status.
int work();

}  // namespace sdp::perf
