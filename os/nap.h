// A short sleep of the library's own. It is no cancellation point, and a signal may end it early.
#pragma once

#include "os/clock.h"
#include "os/syscall.h"

namespace sdp::os {

inline void nap(Duration length) noexcept {
    const timespec time = to_timespec(length);
    sys(SYS_nanosleep, &time, nullptr);
}

}  // namespace sdp::os
