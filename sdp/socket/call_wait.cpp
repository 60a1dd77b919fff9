// Spinning and sleeping in a blocking call.
#include "sdp/socket/call_wait.h"

#include "sdp/events/line_sleep.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"
#include "sdp/socket/calls.h"
#include "sdp/socket/hand_back.h"
#include "sdp/socket/readiness.h"

namespace sdp {
namespace {

constexpr std::uint32_t looks_per_clock_reading = 32;
// A reader at the writer's heels takes each cache line away from it while it is being filled. So in
// a one-way stream, a reader that has caught up first gives the writer a microsecond or two.
constexpr int head_start = 64;
// A peer that dies in the middle of a transfer wakes nobody.
constexpr Duration transfer_nap = std::chrono::milliseconds{10};

}  // namespace

long CallWait::refusal(bool dont_wait) {
    if (dont_wait || (connection_.impatient & side_) != 0) return -EAGAIN;
    if (!deadline_) {
        tcp::Blocking& blocking = connection_.blocking;
        // The flags are kept up to date only while offloaded, and a relative can change them
        // unseen.
        if (!connection_.offload) {
            blocking = tcp::blocking(connection_.fd());
        } else if (connection_.share.shared() && blocking.nonblocking) {
            blocking.nonblocking = tcp::is_nonblocking(connection_.fd());
        }
        if (blocking.nonblocking) return -EAGAIN;
        const Duration timeout =
            side_ == fabric::readers ? blocking.receive_timeout : blocking.send_timeout;
        deadline_ = timeout.count() > 0 ? os::now() + timeout : never;
    }
    if (signal_parked()) return deadline_ == never ? -ERESTART : -EINTR;
    if (interrupted_) return -EINTR;
    return deadline_ != never && os::now() >= deadline_ ? -EAGAIN : 0;
}

bool CallWait::spin(Spin& spin) {
    if (!on_futex()) return false;
    WaitHabit& habit = what_ != For::channel      ? this_thread.transferring
                       : side_ == fabric::readers ? this_thread.reading
                                                  : this_thread.writing;
    const Duration longest = std::chrono::microseconds{connection_.settings().spin_us};
    if (!spin.goes_on(habit, longest)) return false;
    hold();
    const fabric::Channel& channel = *connection_.offload->path->channel;
    const std::uint32_t changes = connection_.watchers.changes();
    const bool streaming = &habit == &this_thread.reading && !spin.yielding() &&
                           std::exchange(first_spin_, false) &&
                           connection_.offload->only_receives();
    const os::Unlocked unlocked{connection_.mutex};
    for (int i = 0; streaming && i < head_start; ++i) os::relax();
    for (std::uint32_t looks = 1;; ++looks) {
        if (channel.has_news(side_) || connection_.watchers.changes() != changes) {
            if (looks == 1) spin.count(looks_per_clock_reading);
            break;
        }
        if (what_ != For::buffer && signal_parked()) break;
        if (until_ != never && looks % looks_per_clock_reading == 0 && os::now() >= until_) break;
        if (!spin.goes_on(habit, longest)) break;
        spin.pause(looks_per_clock_reading);
    }
    return true;
}

bool CallWait::kernel_announces_all() const {
    return side_ == fabric::writers || !connection_.offload ||
           connection_.offload->stream.inbound().in_kernel();
}

void CallWait::arm_bell(const os::Bell& bell) {
    if (!std::exchange(listed_, true)) connection_.watchers.add(sleeper_);
    sleeper_.bell = bell.id();
    connection_.watchers.arm(sleeper_, side_ == fabric::readers ? POLLIN : POLLOUT, false);
}

void CallWait::arm() {
    futex_value_.reset();
    sleeper_.armed = fabric::nobody;
    // A futex cannot be waited on together with a device. Lines are far fewer than bells.
    const bool needs_bell = on_futex() ? BorrowedLine::is_available(line_of(connection_))
                                       : what_ == For::tcp && !kernel_announces_all();
    if (const os::Bell* bell = needs_bell ? bell_.get() : nullptr) {
        arm_bell(*bell);
    } else if (on_futex()) {
        fabric::Channel& channel = *connection_.offload->path->channel;
        futex_value_ = channel.futex(side_).load();
        channel.arm(side_, 0);
    }
}

// As in the kernel, a change of the flags does not end a call that is blocked already.
bool CallWait::turns_out_nonblocking() {
    if (std::exchange(has_slept_, true) || !connection_.share.shared() || !deadline_ ||
        !tcp::is_nonblocking(connection_.fd())) {
        return false;
    }
    connection_.blocking.nonblocking = true;
    deadline_.reset();
    return true;
}

// The last look may have found something else to wait for than what was armed. Then it returns.
void CallWait::sleep() {
    hold();
    if (what_ != For::buffer && turns_out_nonblocking()) return;
    if (what_ == For::tcp) return sleep_on_tcp();
    const bool awaits_line = sleeper_.armed != fabric::nobody && line_of(connection_) != nullptr;
    if ((futex_value_ || awaits_line) && on_futex()) return sleep_on_channel();
    if (on_futex()) return;
    const os::Unlocked unlocked{connection_.mutex};
    sleep_in_poll({}, naps_.next(until_), nullptr);
}

void CallWait::sleep_on_channel() {
    Offload& offload = *connection_.offload;
    const Instant until =
        what_ == For::channel ? until_ : std::min(until_, os::now() + transfer_nap);
    if (what_ == For::buffer) {
        buffer_deadline_ = std::min(buffer_deadline_, until + hand_back_deadline);
        // Where a stop needs no answer, the peer is writing the buffer, and cannot be made to stop.
        if (until >= buffer_deadline_ && !offload.stream.endpoint().custody().outlives_source())
            return offload.step(stream::event::FailOver{});
    }
    if (!futex_value_) return sleep_on_line(offload.path->line, until);
    const Watchers::OnFutex asleep{connection_.watchers, side_};
    std::atomic<std::uint32_t>& word = offload.path->channel->futex(side_);
    const os::Unlocked unlocked{connection_.mutex};
    const long result = what_ == For::buffer ? os::futex_wait(word, *futex_value_, until)
                                             : sleep_on_futex(word, *futex_value_, until);
    if (what_ == For::buffer) the_runtime->attend_within_call();
    // A handler that the library never saw installed. With no time-out, the kernel has already
    // applied SA_RESTART.
    if (result == -EINTR && !signal_parked() && until == deadline()) interrupted_ = true;
}

void CallWait::sleep_on_line(fabric::verbs::EventLine* line, Instant until) {
    os::Bell& bell = *bell_.get();
    {
        const os::Unlocked unlocked{connection_.mutex};
        BorrowedLine borrowed{line};
        std::array fds{pollfd{.fd = bell.fd(), .events = POLLIN, .revents = 0}, borrowed.entry()};
        timespec limit = os::to_timespec(until - os::now());
        const long result = what_ == For::buffer
                                ? os::sys(SYS_ppoll, fds.data(), fds.size(), &limit, nullptr, 0)
                                : sleep_in_poll(fds, until, nullptr);
        // The limit may have been lowered from outside.
        if (result == -EINVAL) os::descriptor_limit();
        if (fds[0].revents != 0) bell.clear();
        if (fds[1].revents != 0) borrowed.hear(bell.id());
    }
    sleeper_.armed = fabric::nobody;
}

void CallWait::sleep_on_tcp() {
    const short events = side_ == fabric::readers ? POLLIN : POLLOUT;
    std::array fds{pollfd{.fd = connection_.fd(), .events = events, .revents = 0},
                   pollfd{.fd = -1, .events = POLLIN, .revents = 0}};
    // The kernel's poll would wait for a whole mark's worth, of which this call may have a part.
    if (side_ == fabric::readers && connection_.blocking.low_mark > 1) {
        const os::Unlocked unlocked{connection_.mutex};
        sleep_in_poll(std::span{fds}.first(1), naps_.next(until_), nullptr);
        return;
    }
    if (kernel_announces_all()) {
        // So that no other thread takes this side off TCP meanwhile.
        const KernelCall counted{connection_, side_};
        const os::Unlocked unlocked{connection_.mutex};
        sleep_in_poll(std::span{fds}.first(1), until_, nullptr);
        return;
    }
    os::Bell* bell = os::exceeds_descriptor_limit(fds.size()) ? nullptr : bell_.get();
    if (bell == nullptr) {
        if (naps_.too_many()) hand_back::begin_pin(connection_, Reason::no_resources);
        const os::Unlocked unlocked{connection_.mutex};
        sleep_in_poll(std::span{fds}.first(1), naps_.next(until_), nullptr);
        return;
    }
    if (sleeper_.armed == fabric::nobody) return;
    fds[1].fd = bell->fd();
    {
        const os::Unlocked unlocked{connection_.mutex};
        // The limit may have been lowered from outside.
        if (sleep_in_poll(fds, until_, nullptr) == -EINVAL) os::descriptor_limit();
        if (fds[1].revents != 0) bell->clear();
    }
    sleeper_.armed = fabric::nobody;
}

}  // namespace sdp
