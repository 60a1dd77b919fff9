// For a caller of syscall() that must make some calls by itself: how it tells the library of them.
#pragma once

#include <climits>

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

// With this added to a call's number, syscall() does not pass the call on to the kernel unchanged,
// but gives `left_to_caller`, who must then make it at once. Where the kernel guards against
// speculation, each function that a system call returns through costs a misprediction.
inline constexpr long only_if_needed = notice_number << 32;
inline constexpr long left_to_caller = LONG_MIN;

}  // namespace sdp::preload
