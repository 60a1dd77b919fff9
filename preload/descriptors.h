// Copying descriptors, for the calls that libc may have no name for.
#pragma once

namespace sdp::preload {

// pidfd_getfd, with errno.
long copy_from_process(int pidfd, int fd, unsigned flags);

}  // namespace sdp::preload
