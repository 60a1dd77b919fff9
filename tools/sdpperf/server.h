// `sdpperf server`: starts a worker for each run that a client asks for, one run at a time.
#pragma once

#include "tools/sdpperf/client.h"

namespace sdp::perf {

[[noreturn]] void serve(const Server& where);

}  // namespace sdp::perf
