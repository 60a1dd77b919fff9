// The threads of a program without cgo. They come from libc, since the library needs its storage.
#pragma once

#include "go/guest/call.h"

namespace sdp::go {

// For runtime.clone and runtime.exitThread.
void start_thread(Call& call);
void end_thread(Call& call);

// Until libc has made its calls for those that are on their way.
void await_starting_threads();

}  // namespace sdp::go
