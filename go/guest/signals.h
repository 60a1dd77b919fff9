// Go's signal handler, set through the library, which then keeps it from running within itself.
#pragma once

#include "go/guest/call.h"

namespace sdp::go {

// As the kernel has it, and Go too.
struct KernelAction {
    Address handler, flags, restorer;
    std::uint64_t mask;
};

// libc changes ids on every thread with this one. So does Go, in a program without cgo.
inline constexpr int all_threads_signal = 33;

// For runtime.rt_sigaction and runtime.callCgoSigaction.
void exchange_action(Call& call);
void exchange_action_by_libc(Call& call);

// From now on the kernel calls Go's handler itself.
void restore_handlers();

}  // namespace sdp::go
