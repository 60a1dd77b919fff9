// Starting and ending the helper. It has another thread's thread pointer, so it may not use libc.
#include "go/tracer.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdint>

#include "go/tracee.h"
#include "os/syscall.h"

extern "C" [[gnu::visibility("hidden")]] long sdp_go_clone(long flags, void* stack,
                                                           void (*function)(void*), void* argument,
                                                           void* cleared_at_exit);
asm(R"(
    .pushsection .text
    .globl sdp_go_clone
    .hidden sdp_go_clone
    .type sdp_go_clone, @function
sdp_go_clone:
    mov %rcx, %r9
    mov %r8, %r10
    mov $56, %eax  # clone
    syscall
    test %rax, %rax
    jz 1f
    ret
1:  mov %r9, %rdi
    call *%rdx
    xor %edi, %edi
    mov $60, %eax  # exit
    syscall
    .size sdp_go_clone, . - sdp_go_clone
    .popsection)");

namespace sdp::go {
namespace {

enum TracerPhase : int { helper_gone, helper_started, helper_allowed, helper_attached };

void announce(TracerState& state, int from, int to) {
    state.compare_exchange_strong(from, to);
    os::sys(SYS_futex, &state, FUTEX_WAKE, INT32_MAX);
}

void wait_while(TracerState& state, int phase, const timespec* patience = nullptr) {
    while (state == phase && os::sys(SYS_futex, &state, FUTEX_WAIT, phase, patience) != -ETIMEDOUT)
        continue;
}

}  // namespace

Tracer::Tracer(const char* guest, const char* preload, TracerState& state)
    : guest_{guest}, preload_{preload}, state_{state}, traced_thread_{os::sys(SYS_gettid)} {
    // The helper must run none of this process's handlers, and sends no signal when it ends.
    const std::uint64_t all = ~std::uint64_t{0};
    std::uint64_t mask = 0;
    os::sys(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
    state_ = helper_started;
    helper_ = sdp_go_clone(CLONE_VM | CLONE_CHILD_CLEARTID, stack_.data() + stack_.size(), run,
                           this, &state_);
    os::sys(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
    if (helper_ < 0) {
        state_ = helper_gone;
        return;
    }
    // Yama lets no child trace its parent without this.
    os::sys(SYS_prctl, PR_SET_PTRACER, helper_);
    announce(state_, helper_started, helper_allowed);
    wait_while(state_, helper_allowed);
}

Tracer::~Tracer() {
    if (helper_ < 0) return;
    os::sys(SYS_kill, helper_, SIGKILL);
    while (os::sys(SYS_wait4, helper_, nullptr, __WALL) == -EINTR) continue;
}

bool Tracer::attached() const { return state_ == helper_attached; }

void Tracer::run(void* pointer) {
    const Tracer& self = *static_cast<Tracer*>(pointer);
    // Its parent may have been killed.
    const timespec patience{.tv_sec = 10, .tv_nsec = 0};
    wait_while(self.state_, helper_started, &patience);
    if (self.state_ != helper_allowed || os::sys(SYS_ptrace, PTRACE_SEIZE, self.traced_thread_, 0,
                                                 PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) < 0) {
        return;
    }
    announce(self.state_, helper_allowed, helper_attached);
    start_guest_at_exec(self.guest_, self.preload_);
}

void await_tracer(TracerState& state) {
    while (const int phase = state) wait_while(state, phase);
}

}  // namespace sdp::go
