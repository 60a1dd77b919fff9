// Leading Go's system calls to the library's syscall().
#include "go/guest/calls.h"

#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <utility>

#include "go/guest/children.h"
#include "go/guest/entry.h"
#include "go/guest/signals.h"
#include "go/guest/threads.h"
#include "os/syscall.h"

namespace sdp::go {

long in_kernel(long number, const Arguments& a) {
    return os::raw_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

long in_library(long number, const Arguments& a) {
    int& error = errno;
    const int saved = error;
    const long result = ::syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    const int reported = std::exchange(error, saved);
    return result == -1 ? -reported : result;
}

namespace {

using preload::Notice;

// Probes of the kernel's abilities come without a filter.
bool installs_filter(long number, const Arguments& a) {
    if (number == SYS_prctl)
        return a[0] == PR_SET_SECCOMP && (a[1] == SECCOMP_MODE_STRICT || a[2] != 0);
    return (a[0] == SECCOMP_SET_MODE_STRICT && a[1] == 0) ||
           (a[0] == SECCOMP_SET_MODE_FILTER && a[2] != 0);
}

// Such a filter allows what Go needs, and libc needs more to start a thread. So a program without
// cgo gets its own code back.
[[gnu::noinline]] void before_filter() {
    stop_following_execs();
    if (!sdp_go_without_cgo) return;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] {
        notify(Notice::calls_will_bypass);
        restore_handlers();
        if (undo_redirection()) leave_threads_to_go();
    });
}

// syscall.AllThreadsSyscall makes its call on one thread, which the library sees, and then on each
// other from a handler. One of those may have started the library's thread in between.
[[gnu::noinline]] long repeat_in_handler(long number, const Arguments& arguments) {
    const long result = in_kernel(number, arguments);
    if (!sdp_go_without_cgo || number == SYS_exit_group) return result;
    if (this_thread.call.load(std::memory_order_relaxed) != nullptr) {
        this_thread.changed_unseen = true;
    } else {
        notify(Notice::privileges_changed);
    }
    return result;
}

// `manner` is 0, or only_if_needed.
long perform(const Call& call, long number, const Arguments& arguments, long manner = 0) {
    if (call.in_handler != 0) [[unlikely]]
        return repeat_in_handler(number, arguments);
    if (this_thread.in_vfork_child) [[unlikely]]
        return perform_in_vfork_child(number, arguments);
    if (number == SYS_execve) [[unlikely]]
        return execute(arguments);
    if ((number == SYS_seccomp || number == SYS_prctl) && installs_filter(number, arguments))
        before_filter();
    return in_library(manner + static_cast<std::uint32_t>(number), arguments);
}

void system_call(Call& call) {
    const long third = call.di;
    const long result = perform(call, call.ax, {call.bx, call.cx, third, call.si, call.r8, call.r9},
                                preload::only_if_needed);
    if (result == preload::left_to_caller) {
        call.go_on_at = call.function + system_call_moves_size;
        return;
    }
    const bool failed = is_error(result);
    call.ax = failed ? -1 : result;
    call.bx = failed ? 0 : third;  // the second result is rdx, which the kernel leaves alone
    call.cx = failed ? -result : 0;
}

void create_epoll_set(Call& call) {
    call.slot<int>(8) = static_cast<int>(perform(call, SYS_epoll_create1, {call.slot<int>(0)}));
}

void control_epoll_set(Call& call) {
    call.slot<int>(24) = static_cast<int>(
        perform(call, SYS_epoll_ctl,
                {call.slot<int>(0), call.slot<int>(4), call.slot<int>(8), call.slot<long>(16)}));
}

void wait_in_epoll_set(Call& call) {
    call.slot<int>(24) = static_cast<int>(
        perform(call, SYS_epoll_pwait,
                {call.slot<int>(0), call.slot<long>(8), call.slot<int>(16), call.slot<int>(20)}));
}

void exit_process(Call& call) { perform(call, SYS_exit_group, {call.slot<int>(0)}); }

void set_running(Call* call) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    this_thread.call.store(call, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

// In one piece, since each return after a system call is mispredicted.
template <void (*work)(Call&)>
[[gnu::flatten]] void as_running_call(Call& call) {
    if (call.in_handler != 0) [[unlikely]]
        return work(call);
    set_running(&call);
    work(call);
    set_running(nullptr);
    while (this_thread.changed_unseen.load(std::memory_order_relaxed)) [[unlikely]] {
            set_running(&call);
            this_thread.changed_unseen = false;
            notify(Notice::privileges_changed);
            set_running(nullptr);
        }
}

template <void (*work)(Call&)>
constexpr Replacement by{sdp_go_enter, as_running_call<work>};

template <int argument_count>
void fork_with(Call& call) {
    start_child(call, argument_count);
}

}  // namespace

Replacement replacement_for(Place place) {
    switch (place) {
        case Place::system_call:
            return by<system_call>;
        case Place::epoll_create:
            return by<create_epoll_set>;
        case Place::epoll_control:
            return by<control_epoll_set>;
        case Place::epoll_wait:
            return by<wait_in_epoll_set>;
        case Place::exit:
            return by<exit_process>;
        case Place::fork_with_1_argument:
            return by<fork_with<1>>;
        case Place::fork_with_2_arguments:
            return by<fork_with<2>>;
        case Place::fork_with_3_arguments:
            return by<fork_with<3>>;
        case Place::signal_action:
            return by<exchange_action>;
        case Place::signal_action_by_libc:
            return by<exchange_action_by_libc>;
        case Place::start_thread:
            return by<start_thread>;
        case Place::end_thread:
            return by<end_thread>;
        case Place::set_thread_pointer:
        case Place::count:
            break;
    }
    return {sdp_go_keep_thread_pointer, nullptr};
}

}  // namespace sdp::go
