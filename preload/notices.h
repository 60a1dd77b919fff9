// For a caller of syscall() that must make some calls by itself: how it tells the library of them.
#pragma once

namespace sdp::preload {

// syscall(notice_number, NOTICE, ARGUMENT) gives 0. The kernel has no call of this number.
inline constexpr long notice_number = 0x534450;

enum class Notice : long {
    // The process schedules its own tasks on several threads.
    has_own_scheduler,
    // With the flags of the clone. Its child will not call the library, except for notices.
    will_vfork_and_exec,
    // With a descriptor of the parent's, from that child.
    will_hand_on,
    // This thread's, by a call that went to the kernel.
    privileges_changed,
    // All later calls of the process will go to the kernel, and a seccomp filter follows.
    calls_will_bypass,
};

}  // namespace sdp::preload
