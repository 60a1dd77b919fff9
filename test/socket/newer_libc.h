// Functions that the scenarios use and that glibc 2.28 lacks. As a portable program does, a build
// against an older glibc looks for each at run time, and otherwise does without.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <sys/epoll.h>

#include <cstring>

#include "os/kernel_abi.h"

template <class... Arguments>
int found_or_system_call(const char* name, long number, Arguments... arguments) {
    auto* found = reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_DEFAULT, name));
    return found != nullptr ? found(arguments...)
                            : static_cast<int>(::syscall(number, arguments...));
}

#if !__GLIBC_PREREQ(2, 30)
inline pid_t gettid() { return static_cast<pid_t>(::syscall(SYS_gettid)); }
inline int tgkill(pid_t process, pid_t thread, int signal) {
    return static_cast<int>(::syscall(SYS_tgkill, process, thread, signal));
}
#endif

#if !__GLIBC_PREREQ(2, 32)
inline const char* strerrorname_np(int error) { return std::strerror(error); }
#endif

#if !__GLIBC_PREREQ(2, 34)
inline int close_range(unsigned first, unsigned last, int flags) {
    return found_or_system_call("close_range", SYS_close_range, first, last, flags);
}

inline void closefrom(int first) {
    if (void* found = ::dlsym(RTLD_DEFAULT, "closefrom"))
        return reinterpret_cast<void (*)(int)>(found)(first);
    for (int fd = first, end = ::getdtablesize(); fd < end; ++fd) ::close(fd);
}

inline int execveat(int folder, const char* path, char* const* arguments, char* const* environment,
                    int flags) {
    return found_or_system_call("execveat", SYS_execveat, folder, path, arguments, environment,
                                flags);
}

inline pid_t _Fork() noexcept {
    void* found = ::dlsym(RTLD_DEFAULT, "_Fork");
    return found != nullptr ? reinterpret_cast<pid_t (*)()>(found)() : ::fork();
}
#endif

#if !__GLIBC_PREREQ(2, 35)
// Like glibc's, it is a cancellation point.
[[gnu::noinline]] inline int epoll_pwait2(int fd, epoll_event* events, int capacity,
                                          const timespec* timeout, const sigset_t* mask) {
    using Wait = int(int, epoll_event*, int, const timespec*, const sigset_t*);
    if (auto* found = reinterpret_cast<Wait*>(::dlsym(RTLD_DEFAULT, "epoll_pwait2")))
        return found(fd, events, capacity, timeout, mask);
    int type = 0;
    ::pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    const long count =
        ::syscall(SYS_epoll_pwait2, fd, events, capacity, timeout, mask, std::size_t{8});
    ::pthread_setcanceltype(type, nullptr);
    return static_cast<int>(count);
}
#endif
