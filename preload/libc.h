// The functions that the library stands in front of.
#pragma once

#include <aio.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <sched.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <threads.h>
#include <ucontext.h>
#include <unistd.h>
#include <utmp.h>
#include <wordexp.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "preload/routing.h"

// What libc's headers may not declare.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-redundant-declaration)
extern "C" {
int __vdprintf_chk(int fd, int flag, const char* format, va_list arguments);
int __dprintf_chk(int fd, int flag, const char* format, ...);
ssize_t __read_chk(int fd, void* buffer, size_t size, size_t capacity);
ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t capacity, int flags);
ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t capacity, int flags,
                       sockaddr* from, socklen_t* from_size);
int __poll_chk(pollfd* fds, nfds_t count, int timeout, size_t capacity);
int __ppoll_chk(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask,
                size_t capacity);
[[noreturn]] void __chk_fail();
const char* __asan_default_options();
int __register_atfork(void (*before)(), void (*in_parent)(), void (*in_child)(), void* object);
int close_range(unsigned first, unsigned last, int flags) noexcept;
void closefrom(int first) noexcept;
int epoll_pwait2(int fd, epoll_event* events, int capacity, const timespec* timeout,
                 const sigset_t* mask);
int execveat(int folder, const char* path, char* const arguments[], char* const environment[],
             int flags) noexcept;
pid_t _Fork() noexcept;
int capset(void* header, const void* data) noexcept;
int pidfd_getfd(int pidfd, int fd, unsigned flags) noexcept;
int pidfd_spawn(int* pidfd, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const arguments[],
                char* const environment[]);
decltype(pidfd_spawn) pidfd_spawnp;
using LiburingFunction = int(long, long, long, long, long, long);
#define SDP_DECLARE(name) LiburingFunction name;
SDP_OF_LIBURING(SDP_DECLARE)
#undef SDP_DECLARE
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-redundant-declaration)

// The exported names belong to the stubs in entries.cpp. In a file that includes this one, `read`
// means the inner function `sdp_read`, both where it is defined and where it is called. So a call
// that is written in terms of another passes no hook, just as inside libc.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define SDP_RENAME(name) extern "C" decltype(name) name asm("sdp_" #name);
SDP_FORWARDED(SDP_RENAME)
SDP_DERIVED(SDP_RENAME)
SDP_OF_LIBURING(SDP_RENAME)
#undef SDP_RENAME
#pragma GCC diagnostic pop

// Defines the inner function of an exported symbol.
#define SDP_EXPORT extern "C"
// Makes one of this file's inner functions serve a second symbol.
#define SDP_ALIAS(name, target) \
    asm(".globl sdp_" #name "\n.type sdp_" #name ", %function\n.set sdp_" #name ", sdp_" #target)

namespace sdp::preload {

inline void* next_function(symbol::Index index) noexcept {
    return next_functions[index].load(std::memory_order_relaxed);
}

// For a symbol that glibc may lack, and a library that is loaded later may bring. Null if none has.
void* look_up_next(symbol::Index index) noexcept;

// What stands in for a function that the running glibc did not have at the start: older_glibc.cpp.
void* stand_in_for(symbol::Index index) noexcept;

constexpr bool may_be_absent(symbol::Index index) {
#define SDP_IS(name) index == symbol::name ||
    return SDP_NOT_ALWAYS_IN_LIBC(SDP_IS) false;
#undef SDP_IS
}

template <symbol::Index index>
void* function_below() noexcept {
    void* next = next_function(index);
    return may_be_absent(index) && next == nullptr ? stand_in_for(index) : next;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct Libc {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SDP_NEXT(name)                                                                            \
    template <class... Arguments>                                                                 \
    auto name(Arguments... arguments) const {                                                     \
        return reinterpret_cast<decltype(&::name)>(function_below<symbol::name>())(arguments...); \
    }
    SDP_FORWARDED(SDP_NEXT)
#undef SDP_NEXT
};
#pragma GCC diagnostic pop

inline constexpr Libc libc;

// Leaves errno as it found it.
class KeptErrno {
public:
    KeptErrno() = default;
    KeptErrno(const KeptErrno&) = delete;
    KeptErrno& operator=(const KeptErrno&) = delete;
    ~KeptErrno() { errno = saved_; }

private:
    int saved_ = errno;
};

// Turns a count or a negative errno into what a libc function returns.
inline long with_errno(long result) {
    if (result >= 0) [[likely]]
        return result;
    errno = static_cast<int>(-result);
    return -1;
}

}  // namespace sdp::preload
