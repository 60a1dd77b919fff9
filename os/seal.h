// Sealing a memfd that others may open through /proc.
#pragma once

#include "os/syscall.h"

namespace sdp::os {

// Fixes its size, and from Linux 5.1 leaves the present mappings as the only way to write to it.
inline bool seal_against_others(int memfd) noexcept {
    constexpr int size = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    const long result = sys(SYS_fcntl, memfd, F_ADD_SEALS, size | F_SEAL_FUTURE_WRITE);
    return result == 0 || (result == -EINVAL && sys(SYS_fcntl, memfd, F_ADD_SEALS, size) == 0);
}

}  // namespace sdp::os
