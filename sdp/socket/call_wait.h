// How one blocking send or receive spins, arms and sleeps, for the wait loop.
#pragma once

#include "sdp/events/sleep.h"
#include "sdp/events/wait.h"
#include "sdp/socket/connection.h"

namespace sdp {

// spin() and sleep() let go of the lock meanwhile.
class CallWait {
public:
    enum class For : std::uint8_t {
        channel,   // for room or for bytes, as on TCP
        transfer,  // TCP would not wait here, and the peer is expected at once
        buffer,    // to get a buffer back: no signal ends it, and it is no cancellation point
        tcp,
        anything,  // nothing will announce it
    };

    CallWait(Connection& connection, fabric::Side side) : connection_{connection}, side_{side} {}
    CallWait(const CallWait&) = delete;
    CallWait& operator=(const CallWait&) = delete;
    ~CallWait() {
        if (listed_) connection_.watchers.remove(sleeper_);
    }

    // Why a call that would block must return instead: a negative errno, or 0 if it may wait.
    // -ERESTART means that a signal came, after whose handler SA_RESTART decides.
    long refusal(bool dont_wait);
    // The socket's time-out, once refusal() has been asked.
    [[nodiscard]] Instant deadline() const { return deadline_.value_or(never); }

    // Says what the next spin or sleep is for.
    void await(For what, Instant until) {
        what_ = what;
        until_ = until;
    }
    void arm();
    bool spin(Spin& spin);
    void sleep();

    // Waits until the fabric has given the call's buffer back.
    template <class Call>
    void settle(Call& call) {
        struct {
            CallWait& wait;
            Call& call;

            Found look(Look how) {
                wait.await(For::buffer, never);
                if (how == Look::last) wait.arm();
                const auto attempt = [this](stream::Stream& stream) { return stream.settle(call); };
                return wait.connection_.offload->call(attempt) ? Found::all : Found::nothing;
            }
            bool spin(Spin& spin) { return wait.spin(spin); }
            void sleep() { wait.sleep(); }
        } waiter{*this, call};
        wait(waiter);
    }

protected:
    void note_progress() {
        if (connection_.offload) connection_.offload->note(connection_.traffic.activity(side_));
    }

    Connection& connection_;

private:
    [[nodiscard]] bool on_futex() const { return what_ <= For::buffer; }
    [[nodiscard]] bool kernel_announces_all() const;
    void hold() {
        if (!held_) held_.emplace(connection_, true);
    }
    // Before each sleep. True if a relative had made the socket non-blocking before the first.
    bool turns_out_nonblocking();
    void arm_bell(const os::Bell& bell);
    void sleep_on_channel();
    void sleep_on_line(fabric::verbs::EventLine* line, Instant until);
    void sleep_on_tcp();

    const fabric::Side side_;
    For what_ = For::channel;
    bool first_spin_ = true;
    bool listed_ = false;
    bool interrupted_ = false;
    bool has_slept_ = false;
    std::optional<std::uint32_t> futex_value_;  // as it was when the channel was armed
    Instant until_ = never;
    std::optional<Instant> deadline_;
    Instant buffer_deadline_ = never;
    std::optional<Held> held_;
    Sleeper sleeper_;
    BorrowedBell bell_;
    Naps naps_;
};

}  // namespace sdp
