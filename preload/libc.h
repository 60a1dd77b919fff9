// The functions that the library stands in front of.
#pragma once

#include <aio.h>
#include <execinfo.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <sched.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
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

#include "preload/symbols.h"

#define SDP_EXPORT extern "C" __attribute__((visibility("default")))
// Gives one of this file's functions a second name.
#define SDP_ALIAS(name, target) \
    asm(".globl " #name "\n.type " #name ", %function\n.set " #name ", " #target)

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-redundant-declaration)
extern "C" {
int __vdprintf_chk(int fd, int flag, const char* format, va_list arguments);
[[noreturn]] void __chk_fail();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-redundant-declaration)

namespace sdp::preload {

void* look_up_next(const char* name) noexcept;

class NextSymbol {
public:
    explicit constexpr NextSymbol(const char* name) : name_{name} {}

    // Calls arrive before constructors run, so each symbol can find itself.
    void* address() noexcept {
        void* found = address_.load(std::memory_order_relaxed);
        if (found == nullptr) [[unlikely]] {
            found = look_up_next(name_);
            address_.store(found, std::memory_order_relaxed);
        }
        return found;
    }

private:
    const char* name_;
    std::atomic<void*> address_{nullptr};
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct Libc {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SDP_NEXT(name)                                                                   \
    NextSymbol next_##name{#name};                                                       \
    template <class... Arguments>                                                        \
    auto name(Arguments... arguments) {                                                  \
        return reinterpret_cast<decltype(&::name)>(next_##name.address())(arguments...); \
    }
    SDP_FORWARDED(SDP_NEXT)
#undef SDP_NEXT
};
#pragma GCC diagnostic pop

inline constinit Libc libc;

// Finds them all now, since a signal handler must not be the first to ask.
void look_up_libc() noexcept;

// Turns a count or a negative errno into what a libc function returns.
inline long with_errno(long result) {
    if (result >= 0) [[likely]]
        return result;
    errno = static_cast<int>(-result);
    return -1;
}

}  // namespace sdp::preload
