// What each end says in each test, written once for every kind of call.
//
// A conversation is a coroutine over an `Io`, whose operations are awaited: open(), send(bytes),
// receive(bytes), receive_some(bytes), await_close() and pause(). With blocking calls they are
// always ready, so the coroutine is a plain loop; under Asio it suspends.
#pragma once

#include <coroutine>
#include <exception>
#include <list>
#include <thread>
#include <vector>

#include "tools/sdpperf/lane.h"

namespace sdp::perf {

// Each starts its threads and returns. The lanes' schedule hears how they fare.
std::vector<std::thread> start_with_plain_calls(std::list<Lane>& lanes);
std::vector<std::thread> start_with_asio(std::list<Lane>& lanes);

inline constexpr const char* closed_early = "the other end closed the connection early";
inline constexpr const char* too_many_bytes = "more bytes arrived than were sent";

// Runs from its call to its end with no owner.
struct Conversation {
    struct promise_type {
        promise_type(auto& /*io*/, Lane& lane) : schedule{lane.schedule} {}
        Conversation get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() { schedule.finish(); }
        void unhandled_exception() {
            try {
                throw;
            } catch (const std::exception& error) {
                schedule.fail(error.what());
            }
        }
        Schedule& schedule;
    };
};

// On a lasting connection a phase ends with one byte each way, sent after that end has read its
// record. So a stream's time includes its draining, and no record shows the peer's close.

template <class Io>
Conversation send_stream(Io& io, Lane& lane) {
    co_await io.open();
    std::array<std::uint8_t, 1> token{};
    for (const Phase phase : phases) {
        lane.begin(phase, io.fd());
        for (bool last = false; !last;) {
            if (lane.spec.interval_us != 0) co_await io.pause();
            last = lane.schedule.is_over(phase);
            co_await io.send(lane.next_message(last));
            lane.outbound.sent(last);
        }
        co_await io.receive(token);
        lane.end(phase, io.fd());
        co_await io.send(token);
    }
    io.close();
}

template <class Io>
Conversation receive_stream(Io& io, Lane& lane) {
    co_await io.open();
    std::array<std::uint8_t, 1> token{};
    for (const Phase phase : phases) {
        lane.begin(phase, io.fd());
        for (bool last = false; !last;) {
            lane.before_receive();
            const std::size_t count = co_await io.receive_some(lane.inbound.buffer());
            last = lane.received(count);
        }
        lane.end(phase, io.fd());
        co_await io.send(token);
        co_await io.receive(token);
    }
    io.close();
}

template <class Io>
Conversation request(Io& io, Lane& lane) {
    const bool reconnects = lane.spec.test == Test::crr;
    if (!reconnects) co_await io.open();
    std::array<std::uint8_t, 1> token{};
    for (const Phase phase : phases) {
        lane.begin(phase, io.fd());
        std::size_t under_way = 0;
        for (bool last = false; !last || under_way != 0; --under_way) {
            for (; !last && under_way <= lane.spec.burst; ++under_way) {
                if (lane.spec.interval_us != 0) co_await io.pause();
                last = lane.schedule.is_over(phase);
                const Bytes message = lane.next_message(last);
                lane.stopwatch.start();
                if (reconnects) co_await io.open();
                co_await io.send(message);
                lane.outbound.sent(last);
            }
            lane.before_receive();
            co_await io.receive(lane.inbound.buffer());
            if (reconnects) {
                lane.collect_record(io.fd());
                // The server closes first, so that TIME_WAIT does not use up the client's ports.
                co_await io.await_close();
                io.close();
            }
            lane.stopwatch.stop();
            lane.received(lane.inbound.buffer().size());
        }
        lane.end(phase, io.fd());
        if (reconnects) continue;
        co_await io.receive(token);
        co_await io.send(token);
    }
    io.close();
}

template <class Io>
Conversation respond(Io& io, Lane& lane) {
    const bool reconnects = lane.spec.test == Test::crr;
    if (!reconnects) co_await io.open();
    std::array<std::uint8_t, 1> token{};
    for (const Phase phase : phases) {
        lane.begin(phase, io.fd());
        for (bool last = false; !last;) {
            if (reconnects) co_await io.open();
            lane.before_receive();
            co_await io.receive(lane.inbound.buffer());
            last = lane.received(lane.inbound.buffer().size());
            co_await io.send(lane.next_message(false));
            lane.outbound.sent(false);
            if (reconnects) {
                lane.collect_record(io.fd());
                io.close();
            }
        }
        lane.end(phase, io.fd());
        if (reconnects) continue;
        co_await io.send(token);
        co_await io.receive(token);
    }
    io.close();
}

template <class Io>
Conversation converse(Io& io, Lane& lane) {
    const bool leads = lane.role == lane.spec.leader();
    if (lane.spec.is_stream()) return leads ? send_stream(io, lane) : receive_stream(io, lane);
    return leads ? request(io, lane) : respond(io, lane);
}

}  // namespace sdp::perf
