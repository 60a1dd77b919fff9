// Finding the next definition of each symbol.
#include "preload/libc.h"

#include <dlfcn.h>

namespace sdp::preload {

void* look_up_next(const char* name) noexcept {
    const int saved = errno;
    void* found = dlsym(RTLD_NEXT, name);
    errno = saved;
    return found;
}

void look_up_libc() noexcept {
#define SDP_LOOK_UP(name) libc.next_##name.address();
    SDP_FORWARDED(SDP_LOOK_UP)
#undef SDP_LOOK_UP
}

}  // namespace sdp::preload
