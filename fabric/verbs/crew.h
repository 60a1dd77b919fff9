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

    // On siw, each silent host can hold up to eight of them for minutes.
    static constexpr int most_connects = 48;

    // Runs first on each new thread, if it is set.
    static inline void (*on_thread_start)() = nullptr;

    // hire() must follow. It throws bad_alloc.
    void post(Job job);
    // Starts a thread if work is waiting, and says when to call again. The thread gets the caller's
    // signal mask and privileges.
    Instant hire(Instant now);
    [[nodiscard]] bool idle();
    // Has the present threads take no more work, and gives them a second to end.
    void dismiss();
    // Does the waiting jobs on this thread.
    void work_here();

private:
    static void* run(void* self);
    Job next();

    os::Lock lock_;
    std::deque<Job> jobs_;
    int threads_ = 0;
    int dismissals_ = 0;    // under way
    Instant last_start_{};  // of a job or a thread
    Instant last_end_{};    // of a thread
};

}  // namespace sdp::fabric::verbs
