// What happens to all connections at once: fork, exec, exit and confinement.
#pragma once

#include "config/config.h"
#include "sdp/reason.h"

namespace sdp::process {

// The configuration as it was at the start, since a program may clear its environment later.
// It is set before the first socket is tracked, and is never destroyed.
void configure(const config::Config& config);
const config::Config& configuration();

// Why no connection of this process may offload any more, or none.
Reason refusal();
// Whether a seccomp filter may kill the process for a system call that its program would not make.
bool filtered();
// While this is true, no meeting goes on.
bool leaving();

// These need a Guard, and no lock held. They wait until the streams are back on TCP.
void pin_all(Reason reason);
void pin_all_for_good(Reason reason);
void before_namespace_change();
void before_seccomp_filter();
void before_credentials_change();
void leave(bool exiting);
void stay();

// Gives the application the descriptors that meetings hold. False if there were none.
bool spare_descriptors();

void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

}  // namespace sdp::process
