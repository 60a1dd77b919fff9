// Cleaning up after a signal handler that leaves a kernel call by longjmp, which runs no
// destructor.
#pragma once

#include <pthread.h>

// libc's longjmp runs the handlers of this older interface, which its headers no longer declare.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*) noexcept;
extern "C" void _pthread_cleanup_pop(_pthread_cleanup_buffer*, int) noexcept;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace sdp::preload {

// It must live on the stack. Cancellation may run `action` as well as the owner's destructor, so
// doing that twice must be harmless.
class OnJump {
public:
    OnJump(void (*action)(void*), void* argument) {
        _pthread_cleanup_push(&buffer_, action, argument);
    }
    OnJump(const OnJump&) = delete;
    OnJump& operator=(const OnJump&) = delete;
    ~OnJump() { _pthread_cleanup_pop(&buffer_, 0); }

    // Before the thread moves to another stack. libc has one list for a thread, and would later
    // follow it into a stack that is suspended or gone. The owners' destructors still work.
    static void disown_all() {
        _pthread_cleanup_buffer only{};
        _pthread_cleanup_push(
            &only, [](void*) {}, nullptr);
        only.__prev = nullptr;
        _pthread_cleanup_pop(&only, 0);
    }

private:
    _pthread_cleanup_buffer buffer_;
};

}  // namespace sdp::preload
