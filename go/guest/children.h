// Starting other programs: the sockets that they get go back to TCP, and if the program starts
// itself, the guest follows.
#pragma once

#include "go/guest/call.h"

namespace sdp::go {

// At the start, while the program's file is still the one that is running.
void follow_execs(std::string_view guest);
void stop_following_execs();

// For syscall.rawVforkSyscall, which takes that many arguments after the call's number.
void start_child(Call& call, int argument_count);
long perform_in_vfork_child(long number, const Arguments& arguments);
// For execve.
long execute(const Arguments& arguments);

}  // namespace sdp::go
