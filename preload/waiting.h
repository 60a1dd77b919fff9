// What the poll, select and epoll calls have in common.
#pragma once

#include <csignal>

#include "os/clock.h"
#include "os/syscall.h"
#include "preload/libc.h"

namespace sdp::preload {

// A call's time-out. The clock is read only once the call has to wait.
class Timeout {
public:
    // Negative means for ever.
    static Timeout from_milliseconds(int count) {
        return Timeout{count < 0 ? Duration::max() : std::chrono::milliseconds{count}};
    }
    static Timeout from(const timespec* time) {
        return Timeout{time == nullptr ? Duration::max() : os::to_duration(*time)};
    }

    [[nodiscard]] bool immediate() const { return length_.count() == 0; }
    Instant deadline() {
        if (length_ == Duration::max()) return never;
        if (deadline_ == never) deadline_ = os::now() + length_;
        return deadline_;
    }
    [[nodiscard]] Duration left() const {
        return deadline_ == never ? length_ : deadline_ - os::now();
    }
    bool expired() {
        if (immediate() || length_ == Duration::max()) return immediate();
        const Instant until = deadline();
        return until <= os::now();
    }

private:
    explicit Timeout(Duration length) : length_{length} {}

    Duration length_;
    Instant deadline_ = never;
};

// Ends a wait that ran under a Guard, once that has gone. A signal that only the call's own mask
// lets in may be pending, parked or never seen, and ends a wait that found nothing.
inline int finish_wait(long result, const sigset_t* mask) {
    if ((result == 0 || result == -EINTR) && mask != nullptr) {
        const timespec at_once{};
        if (libc.ppoll(nullptr, nfds_t{0}, &at_once, mask) < 0) result = -EINTR;
    }
    return static_cast<int>(with_errno(result));
}

}  // namespace sdp::preload
