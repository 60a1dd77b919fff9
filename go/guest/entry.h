// Crossing between Go's conventions and C's.
#pragma once

#include <cstdint>

#include "go/guest/call.h"

#pragma GCC visibility push(hidden)
extern "C" {

// A replaced function jumps here, with its own address in r10 and a `void(Call&)` in r11.
void sdp_go_enter();
// The entry needs Survey::goroutine_offset.
extern std::uint64_t sdp_go_goroutine_offset;

// Stands for runtime.settls. The thread pointer stays libc's.
void sdp_go_keep_thread_pointer();
// Whether that has happened: the program has no cgo, and makes its threads itself.
extern bool sdp_go_without_cgo;

// The child returns from `call`, and makes its own calls further down this stack.
long sdp_go_vfork(long a, long b, long c, long number, sdp::go::Call* call, void** stack_top);

// Runs `function` on Go's stack. What is left of this one goes to `stack_top`.
void sdp_go_run_thread(void** stack_top, sdp::go::Address stack, sdp::go::Address function,
                       sdp::go::Address goroutine);
// Returns from that.
[[noreturn]] void sdp_go_end_thread(void* stack_top);

// Starts a program as the kernel would.
[[noreturn]] void sdp_go_start_program(sdp::go::Address entry, sdp::go::Address stack);
}
#pragma GCC visibility pop
