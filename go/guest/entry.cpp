// The assembly. Go expects rbp, r14 (the goroutine) and a zero in xmm15 to survive a call.
#include "go/guest/entry.h"

#include <cstddef>

using sdp::go::Call;

static_assert(sizeof(Call) == 112 && offsetof(Call, frame_pointer) == 56 &&
              offsetof(Call, stack) == 72 && offsetof(Call, go_on_at) == 96 &&
              offsetof(sdp::go::Thread, stack_top) == 0);

[[gnu::used]] std::uint64_t sdp_go_goroutine_offset = 0;
[[gnu::used]] bool sdp_go_without_cgo = false;
[[gnu::used]] constinit thread_local sdp::go::Thread sdp::go::this_thread{};

// A goroutine's stack is tiny, and nothing may be put on it. The stack for a call follows from
// which of its thread's three goroutines makes it, and not from a flag that a longjmp out of a
// handler would leave set. The offsets are those that the survey has seen in runtime.nanotime1.
asm(R"(
    .pushsection .text
    .macro function name
    .balign 16
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .endm

function sdp_go_enter
    .cfi_startproc
    .cfi_undefined rip
    mov %rsp, %r12
    mov $1, %r15d
    test %r14, %r14
    jz 3f
    mov 0x30(%r14), %rdx            # Go's record of the thread
    test %rdx, %rdx
    jz 3f
    mov %rsp, %r13
    cmp (%rdx), %r14                # the scheduler's goroutine
    je 1f
    mov sdp_go_goroutine_offset(%rip), %r13
    cmp (%rdx, %r13), %r14          # an ordinary one
    jne 3f
    mov (%rdx), %r13
    mov 0x38(%r13), %r13            # where the scheduler's stack was left
1:  xor %r15d, %r15d
    mov sdp_go_thread@gottpoff(%rip), %rdx
    mov %fs:(%rdx), %rdx
    test %rdx, %rdx
    cmovnz %rdx, %r13
    mov %r13, %rsp
3:  and $-16, %rsp
    push $0
    push $0
    .irp r, r15, r10, r12, r14, rbp, r9, r8, rsi, rdi, rcx, rbx, rax
    push %\r
    .endr
    mov %rsp, %rdi
    call *%r11
    mov %rsp, %r13
.Lback_to_go:
    mov (%r13), %rax
    mov 8(%r13), %rbx
    mov 16(%r13), %rcx
    mov 24(%r13), %rdx              # these as Syscall6 has them after its first three moves
    mov %rcx, %rsi
    mov 32(%r13), %r10
    mov 40(%r13), %r8
    mov 48(%r13), %r9
    mov 56(%r13), %rbp
    mov 64(%r13), %r14
    mov 96(%r13), %r11
    mov 72(%r13), %rsp
    pxor %xmm15, %xmm15
    test %r11, %r11
    jz 4f
    jmp *%r11
4:  ret
    .cfi_endproc

function sdp_go_vfork
    lea -128(%rsp), %rax
    mov %rax, (%r9)
    mov %rcx, %rax
    mov %r8, %r9
    xor %r10d, %r10d
    xor %r8d, %r8d
    syscall
    test %rax, %rax
    cmovz %r9, %r13
    jz .Lback_to_go
    ret

# The caller goes on to store this number through the thread pointer, and to look for it here.
function sdp_go_keep_thread_pointer
    movq $0x123, (%rdi)
    movb $1, sdp_go_without_cgo(%rip)
    ret

function sdp_go_run_thread
    .irp r, rbx, rbp, r12, r13, r14, r15
    push %\r
    .endr
    mov %rsp, (%rdi)
    mov %rcx, %fs:-8
    mov %rcx, %r14
    mov %rsi, %rsp
    xor %ebp, %ebp
    call *%rdx
    ud2

function sdp_go_end_thread
    movq $0, %fs:-8
    mov %rdi, %rsp
    .irp r, r15, r14, r13, r12, rbp, rbx
    pop %\r
    .endr
    ret

function sdp_go_start_program
    mov %rsi, %rsp
    xor %ebp, %ebp
    xor %edx, %edx
    xor %r14d, %r14d
    jmp *%rdi

# The guest's own entry point, where the loader goes on in a static program.
function sdp_go_start
    xor %ebp, %ebp
    and $-16, %rsp
    call sdp_go_start_static

    .purgem function
    .popsection)");
