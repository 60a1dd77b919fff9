// The threads of a program without cgo. They come from libc, since the library needs its storage.
#pragma once

#include "go/guest/call.h"

namespace sdp::go {

// For runtime.clone and runtime.exitThread.
void start_thread(Call& call);
void end_thread(Call& call);

}  // namespace sdp::go
