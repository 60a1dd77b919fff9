// libc's syscall(), which leads to the same code as the named calls.
#include <linux/aio_abi.h>
#include <linux/seccomp.h>

#include "preload/descriptors.h"
#include "preload/libc.h"
#include "preload/notices.h"
#include "preload/privileges.h"
#include "preload/processes.h"
#include "preload/rings.h"
#include "preload/startup.h"
#include "preload/tracking.h"
#include "sdp/runtime/runtime.h"
#include "sdp/socket/process.h"

namespace sdp::preload {
namespace {

using Arguments = std::array<long, 6>;

template <class T>
T from_register(long value) {
    if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<T>(value);  // NOLINT(performance-no-int-to-ptr)
    } else {
        return static_cast<T>(value);
    }
}

template <class Result, class... Parameters>
long call(Result (*function)(Parameters...), const Arguments& arguments) {
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
        return function(from_register<Parameters>(arguments[index])...);
    }
    (std::index_sequence_for<Parameters...>{});
}

long in_kernel(long number, const Arguments& a) {
    constexpr long last_error = -4095;
    const long result = os::raw_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    // An offset in /proc/self/mem, for one, may be below that.
    return result < last_error ? result : with_errno(result);
}

long clone_with(long number, const Arguments& arguments, unsigned long flags) {
    if (!before_clone(flags)) return in_kernel(number, arguments);
    before_fork();
    const long child = in_kernel(number, arguments);
    child == 0 ? after_fork_in_child() : after_fork_in_parent();
    return child;
}

void pin_submitted(long count, iocb* const* requests) {
    for (long i = 0; requests != nullptr && i < count; ++i) {
        if (requests[i] != nullptr)
            pin(static_cast<int>(requests[i]->aio_fildes), Trigger::io_submit);
    }
}

bool is_invalid_mask(long mask, long size) { return mask != 0 && size != sizeof(std::uint64_t); }

// Calls that concern us only on a descriptor that we know. For any other, nothing more runs, since
// allocators and sanitizers use syscall() to get past every interposer.
std::optional<long> on_known_descriptor(long number, const Arguments& a) {
    switch (number) {
        case SYS_read:
            return call(::read, a);
        case SYS_readv:
            return call(::readv, a);
        case SYS_recvfrom:
            return call(::recvfrom, a);
        case SYS_recvmmsg:
            return call(::recvmmsg, a);
        case SYS_write:
            return call(::write, a);
        case SYS_writev:
            return call(::writev, a);
        case SYS_sendto:
            return call(::sendto, a);
        case SYS_preadv2:
            return call(::preadv2, {a[0], a[1], a[2], a[3], a[5]});
        case SYS_pwritev2:
            return call(::pwritev2, {a[0], a[1], a[2], a[3], a[5]});
        case SYS_bind:
            return call(::bind, a);
        case SYS_listen:
            return call(::listen, a);
        case SYS_connect:
            return call(::connect, a);
        case SYS_shutdown:
            return call(::shutdown, a);
        case SYS_getsockopt:
            return call(::getsockopt, a);
        case SYS_setsockopt:
            return call(::setsockopt, a);
        case SYS_fcntl:
            return ::fcntl(static_cast<int>(a[0]), static_cast<int>(a[1]), a[2]);
        case SYS_ioctl:
            return ::ioctl(static_cast<int>(a[0]), static_cast<unsigned>(a[1]), a[2]);
        case SYS_close:
            return call(::close, a);
        case SYS_dup:
            return call(::dup, a);
        case SYS_epoll_pwait:
            if (is_invalid_mask(a[4], a[5])) return std::nullopt;
            return call(::epoll_pwait, a);
        case SYS_epoll_pwait2:
            if (is_invalid_mask(a[4], a[5])) return std::nullopt;
            return call(::epoll_pwait2, a);
#ifdef SYS_epoll_wait
        case SYS_epoll_wait:
            return call(::epoll_wait, a);
#endif
        default:
            return std::nullopt;
    }
}

// The kernel's ppoll and pselect6 write the time that is left back; libc's do not.
template <class Wait>
long counting_down(long timeout_address, Wait wait) {
    auto* timeout = from_register<timespec*>(timeout_address);
    if (timeout == nullptr || !os::is_valid(*timeout)) return wait();
    const Instant until = os::now() + os::to_duration(*timeout);
    const long result = wait();
    *timeout = os::to_timespec(until - os::now());
    return result;
}

// Calls that matter only once some descriptor is known.
std::optional<long> with_tracked_descriptors(long number, const Arguments& a) {
    switch (number) {
        case SYS_sendmsg:
            return call(::sendmsg, a);
        case SYS_sendmmsg:
            return call(::sendmmsg, a);
        case SYS_sendfile:
            return call(::sendfile, a);
        case SYS_splice:
            return call(::splice, a);
        case SYS_dup3:
            return call(::dup3, a);
        case SYS_pidfd_getfd:
            return call(copy_from_process, a);
        case SYS_close_range:
            return call(::close_range, a);
        case SYS_epoll_ctl:
            return call(::epoll_ctl, a);
        case SYS_execve:
            return call(::execve, a);
        case SYS_execveat:
            return call(::execveat, a);
        case SYS_ppoll:
            if (is_invalid_mask(a[3], a[4])) break;
            return counting_down(a[2], [&] {
                return call(::ppoll, {a[0], static_cast<unsigned>(a[1]), a[2], a[3]});
            });
        case SYS_pselect6: {
            const long mask = a[5] != 0 ? *from_register<const long*>(a[5]) : 0;
            if (mask != 0 && is_invalid_mask(mask, from_register<const long*>(a[5])[1])) break;
            return counting_down(a[4], [&] {
                return call(::pselect, {a[0], a[1], a[2], a[3], a[4], mask});
            });
        }
#ifdef SYS_poll
        case SYS_poll:
            return call(::poll, {a[0], static_cast<unsigned>(a[1]), a[2]});
        case SYS_select:
            return call(::select, a);
        case SYS_dup2:
            return call(::dup2, a);
#endif
        case SYS_close:
            if (os::OwnFd::reaches(static_cast<unsigned>(a[0]))) return call(::close, a);
            break;
        case SYS_io_submit:
            pin_submitted(a[1], from_register<iocb* const*>(a[2]));
            break;
        case SYS_exit_group:
            before_exit();
            break;
        default:
            break;
    }
    return std::nullopt;
}

void take_notice(Notice notice, long argument) {
    switch (notice) {
        case Notice::has_own_scheduler:
            spin_beside_own_scheduler();
            break;
        case Notice::will_vfork_and_exec:
            before_clone(static_cast<unsigned long>(argument));
            before_spawn();
            break;
        case Notice::will_hand_on:
            if (look_up(static_cast<int>(argument)).connection() != nullptr)
                pin(static_cast<int>(argument), Trigger::exec);
            break;
        case Notice::privileges_changed:
            if (the_runtime->thread_descends_from_caller()) after_privileges_change();
            break;
        case Notice::calls_will_bypass:
            before_bypass(Trigger::seccomp);
            before_seccomp_filter();
            break;
    }
}

std::optional<long> at_any_time(long number, const Arguments& a) {
    switch (number) {
        case notice_number:
            take_notice(static_cast<Notice>(a[0]), a[1]);
            return 0;
        case SYS_socket:
            return call(::socket, a);
        case SYS_accept:
            return call(::accept, a);
        case SYS_accept4:
            return call(::accept4, a);
        case SYS_epoll_create1:
            return call(::epoll_create1, a);
        case SYS_unshare:
            return call(::unshare, a);
        case SYS_setns:
            return call(::setns, a);
        case SYS_clone:
            return clone_with(number, a, static_cast<unsigned long>(a[0]));
        case SYS_clone3:
            if (a[0] != 0) return clone_with(number, a, *from_register<const unsigned long*>(a[0]));
            break;
#ifdef SYS_fork
        case SYS_fork:
            return clone_with(number, a, 0);
        case SYS_epoll_create:
            return call(::epoll_create, a);
#endif
        case SYS_prctl:
            return ::prctl(static_cast<int>(a[0]), a[1], a[2], a[3], a[4]);
        case SYS_setrlimit:
            // libc makes another system call for it.
            if (process::filtered()) break;
            return call(::setrlimit, a);
        case SYS_prlimit64:
            return call(::prlimit, a);
        case SYS_mlockall:
            return call(::mlockall, a);
        case SYS_seccomp: {
            // libseccomp probes the kernel with calls that are sure to fail.
            const auto operation = static_cast<unsigned>(a[0]);
            if ((operation == SECCOMP_SET_MODE_STRICT && static_cast<unsigned>(a[1]) == 0) ||
                (operation == SECCOMP_SET_MODE_FILTER && a[2] != 0)) {
                before_seccomp_filter();
            }
            break;
        }
        case SYS_recvmsg:
            return call(::recvmsg, a);
        case SYS_io_uring_setup:
            return with_errno(call(rings::set_up, a));
        case SYS_io_uring_enter:
            rings::before_enter(static_cast<int>(a[0]), static_cast<std::uint32_t>(a[1]),
                                static_cast<std::uint32_t>(a[3]));
            break;
        case SYS_io_uring_register:
            rings::before_register(static_cast<std::uint32_t>(a[1]),
                                   static_cast<std::uint64_t>(a[2]),
                                   static_cast<std::uint32_t>(a[3]));
            break;
        default:
            break;
    }
    return std::nullopt;
}

}  // namespace
}  // namespace sdp::preload

using namespace sdp::preload;  // NOLINT(google-build-using-namespace)

// Declared under its inner name, because libc's header promises that syscall never throws; and a
// thread that is cancelled in it must be able to unwind.
SDP_EXPORT long sdp_syscall(long number, ...) {
    va_list list;
    va_start(list, number);
    // Compilers keep a loop, which costs more than all the rest.
    const Arguments arguments{va_arg(list, long), va_arg(list, long), va_arg(list, long),
                              va_arg(list, long), va_arg(list, long), va_arg(list, long)};
    va_end(list);
    const bool may_leave = number >> 32 == only_if_needed >> 32;
    if (may_leave) number -= only_if_needed;
    std::optional<long> result;
    if (number != SYS_futex && !sdp::this_thread.inside) {
        if (table::at(static_cast<int>(arguments[0])))
            result = on_known_descriptor(number, arguments);
        if (!result && table::end() > 0) result = with_tracked_descriptors(number, arguments);
        if (!result) result = at_any_time(number, arguments);
        if (!result) result = change_privileges(number, arguments);
    }
    if (result) return *result;
    return may_leave ? left_to_caller : in_kernel(number, arguments);
}
