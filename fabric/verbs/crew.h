// The threads that make rdma-core's slow calls. Each lives only while there is work.
#pragma once

#include <deque>
#include <functional>

#include "os/clock.h"
#include "os/lock.h"

namespace sdp::fabric::verbs {

// It is never destroyed.
class Crew {
public:
    using Job = std::function<void()>;

    // Runs first on each new thread, if it is set.
    static inline void (*on_thread_start)() = nullptr;

    // hire() must follow. It throws bad_alloc.
    void post(Job job);
    // Starts a thread if work is waiting, and says when to call again. The thread gets the caller's
    // signal mask and privileges.
    Instant hire(Instant now);
    [[nodiscard]] bool idle();

private:
    static void* run(void* self);
    Job next();

    os::Lock lock_;
    std::deque<Job> jobs_;
    int threads_ = 0;
    Instant last_start_{};  // of a job or a thread
};

}  // namespace sdp::fabric::verbs
