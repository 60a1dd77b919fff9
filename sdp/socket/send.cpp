// One send call.
#include "os/side_stack.h"
#include "sdp/socket/call_wait.h"
#include "sdp/socket/calls.h"
#include "sdp/socket/lock_step.h"
#include "sdp/socket/meet.h"

namespace sdp {
namespace {

using For = CallWait::For;
using stream::Next;

class Sending : public CallWait {
public:
    Sending(Connection& connection, IoCursor bytes, int flags)
        : CallWait{connection, fabric::writers},
          write_{.call = {.bytes = bytes}},
          total_{bytes.remaining()},
          flags_{flags} {}
    // Also on the way out of a cancelled thread, no buffer stays advertised.
    ~Sending() {
        withdraw_announcement();
        if (write_.lent) settle(write_);
    }

    [[nodiscard]] long result() const { return sent() > 0 ? static_cast<long>(sent()) : error_; }

    Found look(Look how) {
        if (how == Look::last) arm();
        withdraw_announcement();
        const std::size_t before = sent();
        Verdict verdict = Verdict::again;
        while (verdict == Verdict::again) verdict = attempt();
        const bool progress = sent() != before;
        if (progress) note_progress();
        if (verdict == Verdict::wait) return progress ? Found::some : Found::nothing;
        return progress ? Found::all : Found::end;
    }

private:
    enum class Verdict : std::uint8_t { again, wait, over };

    [[nodiscard]] std::size_t sent() const { return total_ - write_.call.bytes.remaining(); }
    [[nodiscard]] bool dont_wait() const { return (flags_ & MSG_DONTWAIT) != 0; }

    Verdict fail(long error) {
        error_ = error;
        return Verdict::over;
    }

    void withdraw_announcement() {
        Offload* offload = connection_.offload.get();
        if (offload != nullptr && offload->send_awaiting_reader == &write_.call)
            offload->send_awaiting_reader = nullptr;
    }

    Verdict attempt() {
        connection_.use();
        Offload* offload = connection_.offload.get();
        if (offload == nullptr) return by_tcp();
        write_.call.may_wait = !dont_wait() && connection_.may_block(fabric::writers);
        const stream::Attempt found = offload->attempt([this](stream::Stream& stream) {
            const bool large = stream.endpoint().source().needs_time(write_.call);
            return stream.send(write_, large ? os::now() : Instant{});
        });
        if (found.next == Next::finish) [[likely]]
            return Verdict::over;
        if (found.next == Next::ended) return fail(-EPIPE);
        if (found.next == Next::bad_buffer) return fail(-EFAULT);
        if (found.next == Next::use_tcp) return by_tcp();
        if (found.next == Next::settle) settle(write_);
        if (found.next == Next::settle || found.next == Next::again) return Verdict::again;
        return wait_on_channel(*offload, found);
    }

    Verdict wait_on_channel(Offload& offload, const stream::Attempt& found) {
        const bool transfer = found.next == Next::wait_for_transfer;
        const long refused = refusal(dont_wait());
        if (!transfer && offload.spills(refused == -EAGAIN)) return Verdict::again;
        if (refused == 0) {
            // So that a shutdown finds the call while it sleeps.
            if (transfer && offload.send_awaiting_reader == nullptr)
                offload.send_awaiting_reader = &write_.call;
            await(transfer ? For::transfer : For::channel, std::min(found.until, deadline()));
            return Verdict::wait;
        }
        if (transfer) {
            // TCP would not have been waiting, so take what fits before giving up.
            if (write_.lent) settle(write_);
            write_.call.copy_only = true;
            return write_.call.bytes.empty() ? Verdict::over : Verdict::again;
        }
        offload.stream.note_refusal();
        connection_.watchers.note_refusal();
        return fail(refused);
    }

    Verdict by_tcp() {
        IoCursor& bytes = write_.call.bytes;
        if (connection_.error.known())
            return fail(sent() > 0 ? 0 : -connection_.error.take(connection_.fd()));
        const int flags = flags_ & (MSG_MORE | MSG_EOR);
        LocalWitness* witness = connection_.offload ? connection_.offload->witness() : nullptr;
        long count = 0;
        if (witness != nullptr && connection_.calls.in_kernel(fabric::writers) == 0) {
            os::on_side_stack([&] {
                count = witness->send(connection_.fd(), bytes, Schedule::tcp_piece, flags);
            });
        } else {
            count = tcp::send(connection_.fd(), bytes, Schedule::tcp_piece, flags);
        }
        if (witness != nullptr) connection_.offload->step(stream::event::News{});
        if (count > 0) {
            bytes.advance(static_cast<std::size_t>(count));
            KernelCall::count_tcp(connection_, fabric::writers, static_cast<std::size_t>(count));
            if (!connection_.offload) meet::count_call(connection_);
            return bytes.empty() ? Verdict::over : Verdict::again;
        }
        if (count != -EAGAIN) {
            // The kernel keeps an error for the next call, if this one has bytes to report.
            if (sent() > 0 && count != -EPIPE && count != -EFAULT) connection_.error.note(-count);
            return fail(count);
        }
        if (connection_.offload && !connection_.offload->stream.outbound().in_kernel())
            return Verdict::again;
        if (const long refused = refusal(dont_wait())) return fail(refused);
        await(For::tcp, deadline());
        return Verdict::wait;
    }

    stream::Write write_;
    const std::size_t total_;
    const int flags_;
    long error_ = 0;
};

}  // namespace

bool send_goes_to_kernel(Connection& connection, std::size_t size) {
    if (connection.offload && connection.offload->stream.steady()) return false;
    connection.use();
    connection.offload ? connection.offload->step(stream::event::News{})
                       : meet::count_call(connection);
    const Offload* offload = connection.offload.get();
    if (offload == nullptr) return !connection.schedule.due_during(size);
    if (offload->stream.outbound().is<stream::out::OnTcp>())
        return size <= Schedule::tcp_piece && offload->witness() == nullptr;
    return offload->stream.outbound().in_kernel();
}

long send_stream(Connection& connection, IoCursor bytes, int flags) {
    const bool wary = !code_survey::all_is_harmless();
    if (wary) lock_step::before_send(connection);
    if (send_goes_to_kernel(connection, bytes.remaining()) && (flags & continues_a_call) == 0) {
        if (connection.offload) connection.schedule.count_call();
        const int error = connection.error.take(connection.fd());
        return error != 0 ? -error : use_kernel;
    }
    Sending sending{connection, bytes, flags};
    wait(sending);
    if (wary) lock_step::after_send(connection);
    return sending.result();
}

}  // namespace sdp
