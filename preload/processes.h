// Hooks that libc's named calls share with syscall().
#pragma once

namespace sdp::preload {

// Before a clone with these flags. True if it is a fork, around which the fork handlers must run.
bool before_clone(unsigned long flags);
// Hands back the sockets that a new program would inherit.
void before_spawn();
void before_seccomp_filter();

}  // namespace sdp::preload
