// The waiting of one blocking send or receive: spin, arm, look again, sleep.
#pragma once

#include "sdp/connection.h"
#include "sdp/sleep.h"
#include "sdp/spin.h"

namespace sdp {

// Each pause returns when the caller should look again, and lets go of the lock meanwhile.
class CallWait {
public:
    CallWait(Connection& connection, fabric::Side side) : connection_{connection}, side_{side} {}
    CallWait(const CallWait&) = delete;
    CallWait& operator=(const CallWait&) = delete;
    ~CallWait() {
        if (holding_) finish();
    }

    // Why a call that would block must return instead: a negative errno, or 0 if it may wait.
    // -ERESTART means that a signal came, after whose handler SA_RESTART decides.
    long refusal(bool dont_wait);
    // The socket's time-out, once refusal() has been asked.
    [[nodiscard]] Instant deadline() const { return deadline_; }

    // `for_transfer`: TCP would not wait here, and the peer is expected at once.
    void pause_on_channel(Instant until, bool for_transfer);
    void pause_on_tcp(Instant until);
    // For a wait that nothing will announce the end of.
    void nap();
    // For getting a buffer back: no signal ends it, and it is no cancellation point.
    void pause_to_settle();
    void progressed() {
        spin_.succeeded();
        armed_ = false;
    }

private:
    void hold();
    void finish();
    bool spin_for_news(SpinJudge& judge, Instant until, bool heed_signals);
    // True if the channel had been armed before the caller's last look.
    bool ready_to_sleep();
    // Before each sleep. True if a relative had made the socket non-blocking before the first.
    bool turns_out_nonblocking();
    void sleep_in_kernel(Instant until);

    Connection& connection_;
    fabric::Side side_;
    bool holding_ = false;
    bool armed_ = false;
    bool first_spin_ = true;
    bool listed_ = false;
    bool deadline_known_ = false;
    bool interrupted_ = false;
    bool has_slept_ = false;
    std::uint32_t futex_value_ = 0;
    Instant deadline_ = never;
    Instant settle_deadline_ = never;
    Spin spin_;
    Sleeper sleeper_;
    BorrowedBell bell_;
};

}  // namespace sdp
