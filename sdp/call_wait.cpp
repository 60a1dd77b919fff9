// Spinning and sleeping in a blocking call.
#include "sdp/call_wait.h"

#include "sdp/limits.h"
#include "sdp/thread_state.h"

namespace sdp {
namespace {

constexpr std::uint32_t looks_per_clock_reading = 32;
// A reader at the writer's heels takes each cache line away from it while it is being filled. So in
// a one-way stream, a reader that has caught up first gives the writer a microsecond or two.
constexpr int head_start = 64;
// A peer that dies in the middle of a transfer wakes nobody.
constexpr Duration transfer_nap = std::chrono::milliseconds{10};

class Counted {
public:
    explicit Counted(int& count) : count_{count} { ++count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --count_; }

private:
    int& count_;
};

}  // namespace

void CallWait::hold() {
    if (!std::exchange(holding_, true)) connection_.hold();
}

void CallWait::finish() {
    if (listed_) connection_.remove_watcher(sleeper_);
    connection_.release();
}

long CallWait::refusal(bool dont_wait) {
    if (dont_wait) return -EAGAIN;
    tcp::Blocking& blocking = connection_.blocking_;
    // The flags are kept up to date only while offloaded, and a relative can change them unseen.
    if (!deadline_known_ && !connection_.offload_) {
        blocking = tcp::blocking(connection_.fd());
    } else if (!deadline_known_ && connection_.family_ && blocking.nonblocking) {
        blocking.nonblocking = tcp::is_nonblocking(connection_.fd());
    }
    if (blocking.nonblocking && !deadline_known_) return -EAGAIN;
    if (!std::exchange(deadline_known_, true)) {
        const Duration timeout =
            side_ == fabric::readers ? blocking.receive_timeout : blocking.send_timeout;
        if (timeout.count() > 0) deadline_ = os::now() + timeout;
    }
    if (signal_parked()) return deadline_ == never ? -ERESTART : -EINTR;
    if (interrupted_) return -EINTR;
    return deadline_ != never && os::now() >= deadline_ ? -EAGAIN : 0;
}

bool CallWait::spin_for_news(SpinJudge& judge, Instant until, bool heed_signals) {
    const Duration longest = std::chrono::microseconds{connection_.settings().spin_us};
    if (armed_ || !spin_.go_on(judge, longest, looks_per_clock_reading)) return false;
    const fabric::Channel& channel = connection_.offload_->channel();
    const std::uint32_t changes = connection_.changes_.load(std::memory_order_relaxed);
    const bool streaming = side_ == fabric::readers && &judge == &this_thread.read_spin &&
                           std::exchange(first_spin_, false) &&
                           connection_.offload_->only_receives();
    const os::Unlocked unlocked{connection_.lock};
    for (int i = 0; streaming && i < head_start; ++i) os::relax();
    for (std::uint32_t looks = 1;; ++looks) {
        if (channel.has_news(side_) ||
            connection_.changes_.load(std::memory_order_relaxed) != changes)
            break;
        if (heed_signals && signal_parked()) break;
        if (until != never && looks % looks_per_clock_reading == 0 && os::now() >= until) break;
        if (!spin_.go_on(judge, longest, looks_per_clock_reading)) break;
        os::relax();
    }
    return true;
}

bool CallWait::ready_to_sleep() {
    if (std::exchange(armed_, !armed_)) return true;
    fabric::Channel& channel = connection_.offload_->channel();
    futex_value_ = channel.futex(side_).load();
    channel.arm(side_, 0);
    return false;
}

// As in the kernel, a change of the flags does not end a call that is blocked already.
bool CallWait::turns_out_nonblocking() {
    if (std::exchange(has_slept_, true) || !connection_.family_ || !deadline_known_ ||
        !tcp::is_nonblocking(connection_.fd())) {
        return false;
    }
    connection_.blocking_.nonblocking = true;
    deadline_known_ = false;
    return true;
}

void CallWait::pause_on_channel(Instant until, bool for_transfer) {
    hold();
    SpinJudge& judge = for_transfer               ? this_thread.transfer_spin
                       : side_ == fabric::readers ? this_thread.read_spin
                                                  : this_thread.write_spin;
    if (spin_for_news(judge, until, true) || !ready_to_sleep()) return;
    Offload& offload = *connection_.offload_;
    if (turns_out_nonblocking()) return;
    if (for_transfer) until = std::min(until, os::now() + transfer_nap);
    const Counted asleep{offload.futex_sleepers[side_ - 1]};
    const os::Unlocked unlocked{connection_.lock};
    const long result = sleep_on_futex(offload.channel().futex(side_), futex_value_, until);
    // A handler that the library never saw installed. With no time-out, the kernel has already
    // applied SA_RESTART.
    if (result == -EINTR && !signal_parked() && (until == never || until == deadline_))
        interrupted_ = true;
}

void CallWait::pause_to_settle() {
    hold();
    Offload& offload = *connection_.offload_;
    if (!spin_for_news(this_thread.transfer_spin, never, false) && ready_to_sleep()) {
        const Instant now = os::now();
        if (settle_deadline_ == never) settle_deadline_ = now + hand_back_deadline;
        // On shared memory only a claimed buffer is waited for, and that wait has no deadline.
        if (now >= settle_deadline_ && offload.channel().store() == nullptr) {
            return offload.abort(Reason::peer_left);
        }
        const Counted asleep{offload.futex_sleepers[side_ - 1]};
        const os::Unlocked unlocked{connection_.lock};
        os::futex_wait(offload.channel().futex(side_), futex_value_, now + transfer_nap);
    }
    offload.advance();
}

void CallWait::nap() {
    hold();
    const os::Unlocked unlocked{connection_.lock};
    sleep_in_poll({}, os::now() + BorrowedBell::blind_nap, nullptr);
}

void CallWait::sleep_in_kernel(Instant until) {
    // Counted as a kernel read, so that no other thread invites the source meanwhile.
    struct InKernel {
        Connection& connection;
        KernelCall call;
        ~InKernel() { connection.leave_kernel(call); }
    };
    const bool reading = side_ == fabric::readers;
    connection_.enter_kernel(reading ? KernelCall::read : KernelCall::write);
    const InKernel counted{connection_, reading ? KernelCall::read : KernelCall::write};
    pollfd socket{.fd = connection_.fd(),
                  .events = static_cast<short>(reading ? POLLIN : POLLOUT),
                  .revents = 0};
    const os::Unlocked unlocked{connection_.lock};
    sleep_in_poll({&socket, 1}, until, nullptr);
}

void CallWait::pause_on_tcp(Instant until) {
    hold();
    if (turns_out_nonblocking()) return;
    const Offload* offload = connection_.offload_.get();
    if (side_ == fabric::writers || offload == nullptr ||
        offload->inbound() == Offload::Inbound::before ||
        offload->inbound() == Offload::Inbound::after) {
        return sleep_in_kernel(until);
    }
    os::Bell* bell = bell_.get();
    if (bell == nullptr) {
        until = std::min(until, os::now() + BorrowedBell::blind_nap);
    } else if (sleeper_.armed == fabric::nobody) {
        if (!std::exchange(listed_, true)) connection_.add_watcher(sleeper_);
        sleeper_.bell = bell->id();
        return connection_.arm(sleeper_, POLLIN);
    }
    std::array fds{pollfd{.fd = connection_.fd(), .events = POLLIN, .revents = 0},
                   pollfd{.fd = bell != nullptr ? bell->fd() : -1, .events = POLLIN, .revents = 0}};
    {
        const os::Unlocked unlocked{connection_.lock};
        sleep_in_poll(fds, until, nullptr);
        if (fds[1].revents != 0) bell->drain([](std::uint32_t) {});
    }
    sleeper_.armed = fabric::nobody;
}

}  // namespace sdp
