// The library's own part in fork and exit.
#pragma once

namespace sdp::preload {

// Loads the configuration, and registers for fork. The constructor does it, unless a socket comes
// first.
void initialise();

void before_fork();
void after_fork_in_parent();
void after_fork_in_child();
void before_exit();

}  // namespace sdp::preload
