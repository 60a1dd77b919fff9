// One receive call.
#include "sdp/call_wait.h"
#include "sdp/limits.h"
#include "sdp/stream.h"

namespace sdp {

using Inbound = Offload::Inbound;
using Kind = transfer::Step::Kind;

class Receiving {
public:
    static long run(Connection& connection, IoCursor bytes, int flags) {
        Offload* offload = connection.offload_.get();
        if ((offload == nullptr || offload->needs_advance()) &&
            goes_to_kernel(connection, bytes, flags)) {
            return use_kernel;
        }
        return Receiving{connection, bytes, flags}.loop();
    }

    Receiving(const Receiving&) = delete;
    Receiving& operator=(const Receiving&) = delete;
    // Also on the way out of a cancelled thread, no buffer stays advertised.
    ~Receiving() { settle(); }

private:
    // What an attempt leaves to do.
    enum class Next : std::uint8_t {
        finish,
        again,
        wait_for_channel,
        wait_for_transfer,
        wait_for_tcp
    };

    Receiving(Connection& connection, IoCursor bytes, int flags)
        : connection_{connection},
          wait_{connection, fabric::readers},
          start_{bytes},
          call_{
              .bytes = bytes, .peek = (flags & MSG_PEEK) != 0, .discard = (flags & MSG_TRUNC) != 0},
          flags_{flags} {}

    static bool goes_to_kernel(Connection& connection, const IoCursor& bytes, int flags) {
        connection.use();
        if (connection.offload_) {
            connection.offload_->advance();
        } else {
            connection.count_call();
        }
        const Offload* offload = connection.offload_.get();
        const bool long_call = (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
        if (offload == nullptr)
            return !long_call || !connection.might_offload_during(bytes.remaining());
        if (offload->inbound() == Inbound::before)
            return !long_call || bytes.remaining() <= Connection::tcp_piece;
        return offload->inbound() == Inbound::after;
    }

    [[nodiscard]] std::size_t received() const {
        return start_.remaining() - call_.bytes.remaining();
    }
    [[nodiscard]] bool dont_wait() const { return (flags_ & MSG_DONTWAIT) != 0; }
    [[nodiscard]] bool satisfied() const {
        return call_.bytes.empty() || (received() > 0 && (flags_ & MSG_WAITALL) == 0);
    }

    long loop() {
        for (;;) {
            if (call_.peek) call_.bytes = start_;
            const std::size_t before = received();
            const Next next = attempt();
            if (received() != before && !call_.peek) wait_.progressed();
            if (next == Next::again) continue;
            if (next == Next::finish || (next != Next::wait_for_transfer && satisfied())) break;
            if (!pause(next)) break;
        }
        settle();
        return received() > 0 ? static_cast<long>(received()) : error_;
    }

    Next attempt() {
        Offload* offload = connection_.offload_.get();
        if (offload == nullptr) return from_tcp(nullptr);
        if (offload->needs_advance()) offload->advance();
        if (offload->reads_channel()) [[likely]]
            return from_channel(*offload);
        settle();
        if (call_.bytes.empty()) return Next::finish;
        if (offload->inbound() != Inbound::leftovers) return from_tcp(offload);
        offload->endpoint().sink().receive_leftovers(call_);
        offload->advance();
        return Next::finish;
    }

    Next from_channel(Offload& offload) {
        transfer::Sink& sink = offload.endpoint().sink();
        call_.may_wait = !dont_wait() && !connection_.blocking_.nonblocking;
        const transfer::Step step = offload.endpoint().receive(call_);
        if (step.kind == Kind::blocked && !satisfied()) sink.offer(call_);
        // Other readers stood back while the fabric had this call's buffer.
        if (std::exchange(owned_, sink.holds(call_)) && !owned_ && connection_.waiters_ > 1) {
            connection_.wake(fabric::readers);
        }
        offload.publish();
        if (step.kind == Kind::done) return Next::finish;
        if (offload.needs_advance()) [[unlikely]] {
            // It may take in more, and then no wake-up would come for that.
            const std::uint64_t arrivals = sink.arrivals();
            const std::uint32_t events = offload.endpoint().events();
            offload.advance();
            if (offload.inbound() != Inbound::sdp || sink.arrivals() != arrivals ||
                offload.endpoint().events() != events) {
                return Next::again;
            }
        }
        if (sink.take_promise()) expect_bytes();
        return step.kind == Kind::waiting ? Next::wait_for_transfer : Next::wait_for_channel;
    }

    Next from_tcp(Offload* offload) {
        connection_.use();
        const std::uint64_t allowed =
            offload != nullptr ? offload->tcp_left() : call_.bytes.remaining();
        const auto most =
            static_cast<std::size_t>(std::min<std::uint64_t>(allowed, call_.bytes.remaining()));
        const long got =
            tcp::receive(connection_.fd(), call_.bytes, most, flags_ & (MSG_PEEK | MSG_TRUNC));
        if (got == -EAGAIN) {
            if (offload != nullptr && offload->take_replay_promise()) expect_bytes();
            return Next::wait_for_tcp;
        }
        if (got <= 0) return tcp_ended(offload, got);
        const auto count = static_cast<std::size_t>(got);
        call_.bytes.advance(count);
        if (call_.peek) {
            // The seam stays where it is, so a peek must cross it by itself.
            if (count == allowed && offload != nullptr && !call_.bytes.empty())
                return from_channel(*offload);
            return Next::wait_for_tcp;
        }
        connection_.count_tcp(KernelCall::read, count);
        if (offload != nullptr) {
            offload->consumed_from_tcp(count);
        } else {
            connection_.count_call();
        }
        // A short read means "drained" to many programs, so go on until that is true.
        return call_.bytes.empty() ? Next::finish : Next::again;
    }

    Next tcp_ended(Offload* offload, long error) {
        if (error == -EFAULT) {
            error_ = error;
            return Next::finish;
        }
        if (error < 0) connection_.pending_error_ = static_cast<int>(-error);
        if (offload != nullptr && offload->survives_tcp_end()) return Next::again;
        if (received() == 0) error_ = -connection_.take_error();
        return Next::finish;
    }

    void expect_bytes() { expected_until_ = os::now() + courtesy_wait; }

    // False if the call must end instead.
    bool pause(Next next) {
        // A peek never reads as far as the end of the stream, so it has to ask; and then look
        // again.
        if (call_.peek && received() > 0 && tcp::poll(connection_.fd(), POLLRDHUP) != 0) {
            return !std::exchange(saw_end_, true);
        }
        const long refusal = wait_.refusal(dont_wait());
        Instant until = wait_.deadline();
        if (refusal != 0) {
            if (next == Next::wait_for_transfer) {
                // The bytes are as good as here, so even a call that may not block waits for them.
                if (owned_) {
                    settle();
                } else {
                    wait_.pause_to_settle();
                }
                return true;
            }
            error_ = refusal;
            if (refusal != -EAGAIN || received() > 0 || expected_until_ == Instant{} ||
                os::now() >= expected_until_) {
                return false;
            }
            until = expected_until_;
            error_ = 0;
        }
        if (next != Next::wait_for_tcp) {
            wait_.pause_on_channel(until, next == Next::wait_for_transfer);
        } else if (call_.peek && received() > 0) {
            wait_.nap();
        } else {
            wait_.pause_on_tcp(until);
        }
        return true;
    }

    void settle() {
        if (!std::exchange(owned_, false)) [[likely]]
            return;
        Offload& offload = *connection_.offload_;
        while (!offload.endpoint().sink().settle(call_)) wait_.pause_to_settle();
        offload.advance();
        connection_.wake(fabric::readers);
    }

    Connection& connection_;
    CallWait wait_;
    const IoCursor start_;
    transfer::ReceiveCall call_;
    int flags_;
    bool owned_ = false;
    bool saw_end_ = false;
    long error_ = 0;
    Instant expected_until_{};
};

long receive_stream(Connection& connection, IoCursor bytes, int flags) {
    return Receiving::run(connection, bytes, flags);
}

}  // namespace sdp
