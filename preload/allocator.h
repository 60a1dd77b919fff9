// The library's own heap, behind its hidden operator new. Socket calls must work in signal handlers
// and inside malloc, so they cannot use malloc.
#pragma once

namespace sdp::preload::allocator {

void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

}  // namespace sdp::preload::allocator
