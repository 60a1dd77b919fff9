// The threads of a program without cgo. They come from libc, since the library needs its storage.
#pragma once

#include "go/guest/call.h"

namespace sdp::go {

// For runtime.clone and runtime.exitThread.
void start_thread(Call& call);
void end_thread(Call& call);

// Once runtime.clone has its own code back. When this returns, libc makes no more calls to start a
// thread, not even for one that was on its way here.
void leave_threads_to_go();

}  // namespace sdp::go
