// The library exports the same symbols on every glibc. So on an older one, a program that looks for
// a newer function finds ours, and one that loads librt or libutil late is bound to ours.
#include <pthread.h>

#include "os/limits.h"
#include "os/numbered_entries.h"
#include "preload/libc.h"

namespace sdp::preload {
namespace {

template <long number>
int as_system_call(long a, long b, long c, long d, long e) {
    return static_cast<int>(with_errno(os::sys(number, a, b, c, d, e)));
}

// A cancellation point, like glibc's. Unwinding may start at any instruction of the first function,
// so that must have no cleanups.
[[gnu::noinline]] long wait_cancellably(long a, long b, long c, long d, long e) {
    constexpr long mask_size = sizeof(std::uint64_t);
    int type = 0;
    // NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous)
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    const long result = os::raw_syscall(SYS_epoll_pwait2, a, b, c, d, e, mask_size);
    pthread_setcanceltype(type, nullptr);
    return result;
}

int wait_in_epoll(long a, long b, long c, long d, long e) {
    return static_cast<int>(with_errno(wait_cancellably(a, b, c, d, e)));
}

void close_each_from(int first) {
    if (os::sys(SYS_close_range, first, ~0U, 0) == 0) return;
    const bool listed = os::each_descriptor<512>([=](int fd, int /*folder*/, const char* /*name*/) {
        if (fd >= first) os::sys(SYS_close, fd);
        return true;
    });
    if (listed) return;
    for (long fd = first, end = os::descriptor_limit(); fd < end; ++fd) os::sys(SYS_close, fd);
}

int fail_as_unknown() { return static_cast<int>(with_errno(-ENOSYS)); }

// Linking these instead would slow the start of every program.
void* load_from(const char* soname, symbol::Index index) {
    const KeptErrno kept;
    void* part = libc.dlopen(soname, RTLD_NOW);
    void* found = part != nullptr ? libc.dlsym(part, symbol_names[index].text) : nullptr;
    if (found == nullptr) return reinterpret_cast<void*>(fail_as_unknown);
    next_functions[index].store(found, std::memory_order_release);
    return found;
}

}  // namespace

void* stand_in_for(symbol::Index index) noexcept {
    switch (index) {
        case symbol::close_range:
            return reinterpret_cast<void*>(as_system_call<SYS_close_range>);
        case symbol::epoll_pwait2:
            return reinterpret_cast<void*>(wait_in_epoll);
        case symbol::execveat:
            return reinterpret_cast<void*>(as_system_call<SYS_execveat>);
        case symbol::closefrom:
            return reinterpret_cast<void*>(close_each_from);
        case symbol::_Fork:
            return reinterpret_cast<void*>(::fork);
        case symbol::login_tty:
        case symbol::forkpty:
            return load_from("libutil.so.1", index);
        default:
            return load_from("librt.so.1", index);
    }
}

}  // namespace sdp::preload
