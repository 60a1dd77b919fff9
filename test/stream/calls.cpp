// The loops around a stream's attempts at sending and receiving.
#include "test/stream/calls.h"

#include <poll.h>
#include <sys/socket.h>

namespace sdp::sim {
namespace {

using stream::Attempt;
using stream::Next;
using stream::Stream;

constexpr Duration courtesy_wait = 50ms;
constexpr std::size_t most_attempts = 100'000;

std::array<iovec, 2> split(ConstBytes bytes, Random& random) {
    const std::size_t first = random.one_in(4) ? random.below(bytes.size()) : bytes.size();
    return {as_iovec(bytes.first(first)), as_iovec(bytes.subspan(first))};
}

}  // namespace

// --- Every call ---

Task Calls::enter(Wait& wait) {
    wait.progress = {};
    owner_.begin_call();
    const Stream* stream = owner_.stream();
    const bool in_kernel =
        stream == nullptr || (wait.side == fabric::readers ? stream->inbound().in_kernel()
                                                           : stream->outbound().in_kernel());
    wait.raw = in_kernel && !scheduler_.frozen() && owner_.world.random.one_in(2);
    if (wait.raw) {
        owner_.enter_kernel(wait.side);
        co_await scheduler_.yield();
    } else {
        owner_.hold();
    }
    co_return 0;
}

void Calls::leave(const Wait& wait, ConstBytes buffer) {
    expect(!owner_.world.medium->reaches(owner_.end, buffer),
           "the fabric has a buffer whose call has returned");
    (wait.side == fabric::readers ? owner_.process.receiving : owner_.process.sending) = {};
    wait.progress.moved = 0;
    wait.raw ? owner_.leave_kernel(wait.side) : owner_.release();
}

Stream* Calls::stream_for(Wait& wait) {
    expect(++wait.attempts < most_attempts, "livelock: a call tries for ever");
    return wait.raw ? nullptr : owner_.stream();
}

long Calls::refusal(const Wait& wait) const {
    if (!wait.manner.blocking) return -EAGAIN;
    return interrupted || scheduler_.now() >= wait.manner.deadline ? -EINTR : 0;
}

template <class Call>
Task Calls::settle(Wait& wait, Call& call) {
    const Instant until = scheduler_.now() + Owner::hand_back_deadline;
    while (call.lent) {
        const bool settled = stream_for(wait)->settle(call);
        owner_.take_effects();
        if (settled) break;
        if (scheduler_.now() >= until && owner_.world.on_rdma) {
            owner_.step(stream::event::FailOver{});
        } else {
            co_await pause_on_channel(wait, never, true);
        }
    }
    co_return 0;
}

// --- Sending ---

Task Calls::send(ConstBytes bytes, Manner manner) {
    const std::array<iovec, 2> parts = split(bytes, owner_.world.random);
    stream::Write write{.call = {.bytes = {parts.data(), bytes.size()}}};
    write.call.may_wait = manner.blocking;
    Wait wait{.side = fabric::writers, .manner = manner, .progress = sending};
    owner_.process.sending = bytes;
    co_await enter(wait);
    long error = 0;
    while (error == 0) {
        Attempt attempt{write.call.bytes.empty() ? Next::finish : Next::use_tcp};
        if (Stream* stream = stream_for(wait)) {
            attempt = stream->send(write, scheduler_.now());
            owner_.socket.send_is_lent = write.lent;
            owner_.take_effects();
        }
        sending.moved = bytes.size() - write.call.bytes.remaining();
        if (attempt.next == Next::finish) break;
        if (attempt.next == Next::ended) {
            error = -EPIPE;
        } else if (attempt.next == Next::settle) {
            co_await settle(wait, write);
        } else if (attempt.next == Next::use_tcp) {
            error = co_await send_by_tcp(wait, write);
        } else if (attempt.next != Next::again) {
            error = co_await pause_sending(wait, write, attempt);
        }
    }
    co_await settle(wait, write);
    expect(owner_.stream() == nullptr || !owner_.stream()->endpoint().source().holds(write.call),
           "the source keeps a call that has returned");
    owner_.socket.send_is_lent = false;
    const std::size_t sent = bytes.size() - write.call.bytes.remaining();
    leave(wait, bytes);
    co_return sent > 0 ? static_cast<long>(sent) : error;
}

// Each of these gives an error if the call must end.
Task Calls::send_by_tcp(Wait& wait, stream::Write& write) {
    scheduler_.preempt(true);
    // A call that has bytes to report must leave the error to the next.
    const bool reset_came = owner_.expects_reset && (owner_.kernel.poll(0) & POLLERR) != 0;
    if (sending.moved > 0 && (owner_.pending_error != 0 || reset_came)) co_return -EPIPE;
    if (const int error = sending.moved > 0 ? 0 : owner_.take_error()) co_return -error;
    const long sent = owner_.kernel.send(write.call.bytes, false, false);
    if (sent > 0) {
        write.call.bytes.advance(static_cast<std::size_t>(sent));
        co_return 0;
    }
    if (sent != -EAGAIN) {
        // The kernel keeps an error for the next call, if this one has bytes to report.
        if (sending.moved > 0 && sent != -EPIPE) owner_.pending_error = static_cast<int>(-sent);
        co_return sent;
    }
    if (const long refused = refusal(wait)) co_return refused;
    co_return co_await pause_on_tcp(wait, wait.manner.deadline);
}

Task Calls::pause_sending(Wait& wait, stream::Write& write, Attempt attempt) {
    const bool for_transfer = attempt.next == Next::wait_for_transfer;
    const long refused = refusal(wait);
    if (refused == 0) {
        owner_.waiting_send = for_transfer ? &write.call : nullptr;
        co_await pause_on_channel(wait, std::min(attempt.until, wait.manner.deadline),
                                  for_transfer);
        owner_.waiting_send = nullptr;
    } else if (for_transfer) {
        // TCP would not have been waiting, so take what fits before giving up.
        co_await settle(wait, write);
        write.call.copy_only = true;
    } else {
        owner_.stream()->note_refusal();
        co_return refused;
    }
    co_return 0;
}

// --- Receiving ---

Task Calls::receive(Bytes buffer, Manner manner) {
    const std::array<iovec, 2> parts = split(buffer, owner_.world.random);
    stream::Read read{
        {parts.data(), buffer.size()}, manner.peek, manner.discard, manner.all ? SIZE_MAX : 1};
    read.call.may_wait = manner.blocking;
    Wait wait{.side = fabric::readers, .manner = manner, .progress = receiving};
    owner_.process.receiving = buffer;
    co_await enter(wait);
    long error = 0;
    while (error == 0) {
        Stream* stream = stream_for(wait);
        const Attempt attempt =
            stream != nullptr ? stream->receive(read) : receive_from_kernel(read);
        if (stream != nullptr) owner_.take_effects();
        const Next next = attempt.next;
        receiving.moved = read.count();
        if (attempt.promised) wait.promised_until = scheduler_.now() + courtesy_wait;
        if (next == Next::ended && read.count() == 0) error = -owner_.take_error();
        if (next == Next::ended || next == Next::finish) break;
        if (next == Next::settle) {
            co_await settle(wait, read);
        } else if (next != Next::again) {
            if (next != Next::wait_for_transfer && read.satisfied()) break;
            error = co_await pause_receiving(wait, read, next);
        }
    }
    co_await settle(wait, read);
    expect(owner_.stream() == nullptr || !owner_.stream()->endpoint().sink().holds(read.call),
           "the sink keeps a call that has returned");
    leave(wait, buffer);
    co_return read.count() > 0 ? static_cast<long>(read.count()) : error;
}

Attempt Calls::receive_from_kernel(stream::Read& read) {
    transfer::ReceiveCall& call = read.call;
    if (call.peek) call.bytes = read.start;
    const long got = owner_.socket.receive(
        call.bytes, SIZE_MAX, (call.peek ? MSG_PEEK : 0) | (call.discard ? MSG_TRUNC : 0));
    if (got == -EAGAIN) return {Next::wait_for_tcp};
    if (got < 0) owner_.pending_error = static_cast<int>(-got);
    if (got <= 0) return {Next::ended};
    call.bytes.advance(static_cast<std::size_t>(got));
    if (call.bytes.empty()) return {Next::finish};
    return {call.peek ? Next::wait_for_tcp : Next::again};
}

Task Calls::pause_receiving(Wait& wait, stream::Read& read, Next next) {
    Instant until = wait.manner.deadline;
    if (const long refused = refusal(wait)) {
        if (next == Next::wait_for_transfer) {
            // The bytes are as good as here, so even a call that may not block waits for them.
            if (read.lent) co_return co_await settle(wait, read);
            co_return co_await pause_on_channel(wait, never, true);
        }
        if (refused != -EAGAIN || read.count() > 0 || scheduler_.now() >= wait.promised_until)
            co_return refused;
        until = wait.promised_until;
    }
    if (next != Next::wait_for_tcp)
        co_return co_await pause_on_channel(wait, until, next == Next::wait_for_transfer);
    if (!read.call.peek || read.count() == 0) co_return co_await pause_on_tcp(wait, until);
    // What a peek has seen keeps the socket readable, so it can only nap.
    wait.armed = false;
    co_await scheduler_.sleep(10ms);
    co_return 0;
}

}  // namespace sdp::sim
