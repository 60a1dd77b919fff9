// Starting programs, forking, confining the process, and ending it.
#include "preload/processes.h"

#include <alloca.h>
#include <linux/seccomp.h>

#include <cstring>
#include <vector>

#include "os/forever.h"
#include "preload/handlers.h"
#include "preload/libc.h"
#include "preload/privileges.h"
#include "preload/startup.h"
#include "preload/tail_call.h"
#include "preload/tracking.h"
#include "sdp/runtime/runtime.h"
#include "sdp/socket/process.h"

namespace sdp::preload {
namespace {

// File actions are opaque, so each dup2 is noted as it is added.
struct SpawnSource {
    const void* actions;
    int fd;
};
constinit os::Lock sources_lock;
constinit os::Forever<std::vector<SpawnSource>> spawn_sources;

template <class Action>
void each_spawn_source(const void* actions, Action action) {
    for (std::size_t next = 0; actions != nullptr; ++next) {
        SpawnSource source{};
        {
            const std::lock_guard hold{sources_lock};
            if (next >= spawn_sources->size()) return;
            source = (*spawn_sources)[next];
        }
        if (source.actions == actions) action(source.fd);
    }
}

// `actions` are those of a posix_spawn, or null.
void pin_inherited_in_guard(Trigger call, const void* actions, Instant began) {
    pin_each(call, began, [actions](auto action) {
        for (int fd = 0; fd < table::end(); ++fd) {
            if (table::at(fd).connection() != nullptr && os::sys(SYS_fcntl, fd, F_GETFD) == 0)
                action(fd);
        }
        each_spawn_source(actions, action);
    });
}

void pin_inherited(Trigger call, const void* actions = nullptr) {
    if (table::end() == 0 || this_thread.inside) return;
    const Guard guard;
    pin_inherited_in_guard(call, actions, start_of_wait());
}

// These came with glibc 2.39. A program that finds ours on an older one learns as on an old kernel.
template <class... Rest>
int spawn_with_pidfd(symbol::Index name, int* pidfd, const char* program,
                     const posix_spawn_file_actions_t* actions, Rest... rest) {
    void* function = look_up_next(name);
    if (function == nullptr) return ENOSYS;
    pin_inherited(Trigger::posix_spawn, actions);
    return reinterpret_cast<int (*)(int*, const char*, decltype(actions), Rest...)>(function)(
        pidfd, program, actions, rest...);
}

void before_thread_exit() {
    if (process::filtered() || os::sys(SYS_gettid) != process::id()) return;
    const Guard guard;
    the_runtime->main_thread_left();
}

// After libc itself has put another file on descriptors 0, 1 and 2.
void forget_standard() {
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) forget_stale(fd);
}

// `native` returns only if the process goes on as it is.
template <class Native>
int leaving(bool by_exec, Native native) {
    const bool ours = may_edit_table();
    {
        const bool inside = this_thread.inside;
        const Guard guard;
        const Instant began = start_of_wait();
        // All begin before any is waited for.
        if (ours) process::begin_to_leave(false);
        if (by_exec && !inside) pin_inherited_in_guard(Trigger::exec, nullptr, began);
        if (ours) process::leave(false, began);
    }
    const int result = native();
    // The child of daemon() has had the count reset.
    if (ours && process::leaving()) process::stay();
    return result;
}

template <class Native>
int exec(Native native) {
    return leaving(true, native);
}

// Runs `run` with the arguments of an execl call as an array. malloc is out of bounds in the child
// of a vfork, so the array is on the stack.
template <class Run>
int with_array(const char* first, va_list rest, Run run) {
    va_list counting;
    va_copy(counting, rest);
    std::size_t count = 1;
    for (const char* each = first; each != nullptr; each = va_arg(counting, const char*)) ++count;
    va_end(counting);
    auto** array = static_cast<char**>(alloca(count * sizeof(char*)));
    array[0] = const_cast<char*>(first);
    for (std::size_t i = 1; i < count; ++i) array[i] = va_arg(rest, char*);
    return run(array, rest);
}

void before_namespace_change(Trigger call) {
    if (!may_edit_table()) return;
    const Guard guard;
    process::before_namespace_change(call);
}

void before_vfork() {
    if (may_edit_table()) {
        initialise();
        const Guard guard;
        process::before_fork_without_thread();
    }
    this_thread.maybe_vforked = true;
}

struct CloneStart {
    int (*function)(void*);
    void* argument;
};

int start_forked_clone(void* pointer) {
    const CloneStart start = *static_cast<CloneStart*>(pointer);
    after_fork_in_child();
    const int status = start.function(start.argument);
    before_exit();
    return status;
}

}  // namespace

bool before_clone(unsigned long flags) {
    if ((flags & CLONE_THREAD) != 0 || !may_edit_table()) return false;
    initialise();
    if ((flags & (CLONE_FILES | CLONE_NEWNET | CLONE_NEWPID)) != 0) {
        // Such a child could not ask us for a stream, or would close our descriptors with its own.
        const Guard guard;
        process::pin_all(Trigger::clone);
    }
    if ((flags & (CLONE_VM | CLONE_FILES)) == 0) return true;
    before_vfork();
    return false;
}

void before_spawn() { pin_inherited(Trigger::exec); }

void before_seccomp_filter() {
    if (!may_edit_table()) return;
    const Guard guard;
    handlers::stop_catching_faults();
    process::before_seccomp_filter();
}

}  // namespace sdp::preload

using namespace sdp::preload;  // NOLINT(google-build-using-namespace)
using sdp::Trigger;

extern "C" [[gnu::used]] void* sdp_prepare_vfork() {
    before_vfork();
    return next_function(symbol::vfork);
}
SDP_JUMP_AFTER(vfork, sdp_prepare_vfork);

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
SDP_EXPORT pid_t _Fork() noexcept {
    // Its stand-in is fork, which runs our handlers itself.
    if (next_function(symbol::_Fork) == nullptr) return libc._Fork();
    before_fork();
    const pid_t child = libc._Fork();
    child == 0 ? after_fork_in_child() : after_fork_in_parent();
    return child;
}

SDP_EXPORT int clone(int (*function)(void*), void* stack, int flags, void* argument, ...) noexcept {
    va_list list;
    va_start(list, argument);
    void* parent_tid = va_arg(list, void*);
    void* tls = va_arg(list, void*);
    void* child_tid = va_arg(list, void*);
    va_end(list);
    if (function == nullptr || !before_clone(static_cast<unsigned>(flags))) {
        return libc.clone(function, stack, flags, argument, parent_tid, tls, child_tid);
    }
    CloneStart start{function, argument};
    before_fork();
    const int child =
        libc.clone(start_forked_clone, stack, flags, &start, parent_tid, tls, child_tid);
    after_fork_in_parent();
    return child;
}

// Its parent ends by a call inside libc, which the library does not see.
SDP_EXPORT int daemon(int keep_directory, int keep_standard) noexcept {
    const int result = leaving(false, [=] { return libc.daemon(keep_directory, keep_standard); });
    if (result == 0 && keep_standard == 0) forget_standard();
    return result;
}

SDP_EXPORT int login_tty(int fd) noexcept {
    const int result = libc.login_tty(fd);
    if (result == 0) forget_standard();
    return result;
}

SDP_EXPORT int forkpty(int* master, char* name, const termios* modes,
                       const winsize* size) noexcept {
    const int child = libc.forkpty(master, name, modes, size);
    if (child == 0) forget_standard();
    return child;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
SDP_EXPORT void _exit(int status) {
    before_exit();
    libc._exit(status);
    __builtin_unreachable();
}

SDP_EXPORT void quick_exit(int status) noexcept {
    before_exit();
    libc.quick_exit(status);
    __builtin_unreachable();
}

SDP_EXPORT void pthread_exit(void* result) {
    before_thread_exit();
    libc.pthread_exit(result);
    __builtin_unreachable();
}

SDP_EXPORT void thrd_exit(int result) {
    before_thread_exit();
    libc.thrd_exit(result);
    __builtin_unreachable();
}

SDP_EXPORT int execve(const char* path, char* const arguments[],
                      char* const environment[]) noexcept {
    return exec([=] { return libc.execve(path, arguments, environment); });
}

SDP_EXPORT int execv(const char* path, char* const arguments[]) noexcept {
    return exec([=] { return libc.execv(path, arguments); });
}

SDP_EXPORT int execvp(const char* file, char* const arguments[]) noexcept {
    return exec([=] { return libc.execvp(file, arguments); });
}

SDP_EXPORT int execvpe(const char* file, char* const arguments[],
                       char* const environment[]) noexcept {
    return exec([=] { return libc.execvpe(file, arguments, environment); });
}

SDP_EXPORT int fexecve(int fd, char* const arguments[], char* const environment[]) noexcept {
    return exec([=] { return libc.fexecve(fd, arguments, environment); });
}

SDP_EXPORT int execveat(int folder, const char* path, char* const arguments[],
                        char* const environment[], int flags) noexcept {
    return exec([=] { return libc.execveat(folder, path, arguments, environment, flags); });
}

SDP_EXPORT int execl(const char* path, const char* first, ...) noexcept {
    va_list rest;
    va_start(rest, first);
    const int result =
        with_array(first, rest, [path](char** array, va_list) { return execv(path, array); });
    va_end(rest);
    return result;
}

SDP_EXPORT int execlp(const char* file, const char* first, ...) noexcept {
    va_list rest;
    va_start(rest, first);
    const int result =
        with_array(first, rest, [file](char** array, va_list) { return execvp(file, array); });
    va_end(rest);
    return result;
}

SDP_EXPORT int execle(const char* path, const char* first, ...) noexcept {
    va_list rest;
    va_start(rest, first);
    const int result = with_array(first, rest, [path](char** array, va_list last) {
        return execve(path, array, va_arg(last, char**));
    });
    va_end(rest);
    return result;
}

SDP_EXPORT int posix_spawn(pid_t* child, const char* path,
                           const posix_spawn_file_actions_t* actions,
                           const posix_spawnattr_t* attributes, char* const arguments[],
                           char* const environment[]) {
    pin_inherited(Trigger::posix_spawn, actions);
    return libc.posix_spawn(child, path, actions, attributes, arguments, environment);
}

SDP_EXPORT int posix_spawnp(pid_t* child, const char* file,
                            const posix_spawn_file_actions_t* actions,
                            const posix_spawnattr_t* attributes, char* const arguments[],
                            char* const environment[]) {
    pin_inherited(Trigger::posix_spawn, actions);
    return libc.posix_spawnp(child, file, actions, attributes, arguments, environment);
}

SDP_EXPORT int pidfd_spawn(int* pidfd, const char* path, const posix_spawn_file_actions_t* actions,
                           const posix_spawnattr_t* attributes, char* const arguments[],
                           char* const environment[]) {
    return spawn_with_pidfd(symbol::pidfd_spawn, pidfd, path, actions, attributes, arguments,
                            environment);
}

SDP_EXPORT int pidfd_spawnp(int* pidfd, const char* file, const posix_spawn_file_actions_t* actions,
                            const posix_spawnattr_t* attributes, char* const arguments[],
                            char* const environment[]) {
    return spawn_with_pidfd(symbol::pidfd_spawnp, pidfd, file, actions, attributes, arguments,
                            environment);
}

SDP_EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t* actions, int fd,
                                                int target) noexcept {
    try {
        const sdp::Guard guard;
        const std::lock_guard hold{sources_lock};
        const auto unused = std::ranges::find(*spawn_sources, nullptr, &SpawnSource::actions);
        (unused != spawn_sources->end() ? *unused : spawn_sources->emplace_back()) = {actions, fd};
    } catch (const std::bad_alloc&) {
        return ENOMEM;
    }
    return libc.posix_spawn_file_actions_adddup2(actions, fd, target);
}

SDP_EXPORT int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t* actions) noexcept {
    {
        // Entries stay where they are, since another thread may be walking them.
        const sdp::Guard guard;
        const std::lock_guard hold{sources_lock};
        for (SpawnSource& source : *spawn_sources) {
            if (source.actions == actions) source.actions = nullptr;
        }
    }
    return libc.posix_spawn_file_actions_destroy(actions);
}

SDP_EXPORT int system(const char* command) {
    pin_inherited(Trigger::system);
    return libc.system(command);
}

SDP_EXPORT FILE* popen(const char* command, const char* mode) {
    pin_inherited(Trigger::popen);
    return libc.popen(command, mode);
}

SDP_EXPORT int wordexp(const char* words, wordexp_t* result, int flags) {
    if ((flags & WRDE_NOCMD) == 0 && std::strpbrk(words, "`(") != nullptr)
        pin_inherited(Trigger::wordexp);
    return libc.wordexp(words, result, flags);
}

SDP_EXPORT int unshare(int flags) noexcept {
    if ((flags & ~(CLONE_FS | CLONE_SYSVSEM)) != 0) before_namespace_change(Trigger::unshare);
    const int result = libc.unshare(flags);
    // Our thread would keep the root folder that this one is about to leave.
    if (result == 0 && (flags & CLONE_FS) != 0) after_privileges_change();
    return result;
}

SDP_EXPORT int setns(int fd, int kind) noexcept {
    before_namespace_change(Trigger::setns);
    return libc.setns(fd, kind);
}

SDP_EXPORT int prctl(int option, ...) noexcept {
    va_list list;
    va_start(list, option);
    std::array<unsigned long, 4> arguments{};
    for (unsigned long& each : arguments) each = va_arg(list, unsigned long);
    va_end(list);
    // A filter mode without a filter only asks whether the kernel has seccomp.
    if (option == PR_SET_SECCOMP && (arguments[0] != SECCOMP_MODE_FILTER || arguments[1] != 0))
        before_seccomp_filter();
    const bool changes_credentials = prctl_changes_credentials(option, arguments[0]);
    if (changes_credentials) before_own_credentials_change();
    const int result = libc.prctl(option, arguments[0], arguments[1], arguments[2], arguments[3]);
    if (result == 0 &&
        (changes_credentials || option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SPECULATION_CTRL))
        after_privileges_change();
    return result;
}

SDP_ALIAS(_Exit, _exit);
SDP_ALIAS(__vfork, vfork);
SDP_ALIAS(__clone, clone);
SDP_ALIAS(_IO_popen, popen);
