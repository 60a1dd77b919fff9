// One end of one of the parallel connections: its buffers and what it has counted.
#pragma once

#include <cstdint>
#include <optional>

#include "sdp/stats/record.h"
#include "tools/sdpperf/histogram.h"
#include "tools/sdpperf/payload.h"
#include "tools/sdpperf/schedule.h"
#include "tools/sdpperf/socket.h"
#include "tools/sdpperf/spec.h"

namespace sdp::perf {

// Times a sample of the round trips, since two clock reads are a large part of a fast one.
class Stopwatch {
public:
    void start() {
        if (starts_++ == sampled_) started_ = Clock::now();
    }
    // For the oldest that is under way.
    void stop() {
        if (stops_++ != sampled_) return;
        samples_.add(std::chrono::nanoseconds{Clock::now() - started_}.count());
        sampled_ = starts_ + skipped_;
    }
    // Forgets the warm-up, and decides from it whether every round trip can be timed.
    void restart();
    const Histogram& samples() const { return samples_; }

private:
    unsigned skipped_ = 0;
    std::uint64_t starts_ = 0, stops_ = 0, sampled_ = 0;
    Clock::time_point started_;
    Histogram samples_;
};

// One thread adds to it, at the cost of a plain addition, and another may read it.
class ByteCount {
public:
    void add(std::uint64_t bytes) { count_.store(get() + bytes, std::memory_order_relaxed); }
    void clear() { count_.store(0, std::memory_order_relaxed); }
    std::uint64_t get() const { return count_.load(std::memory_order_relaxed); }

private:
    std::atomic<std::uint64_t> count_{0};
};

// Aligned so that two lanes' threads never share a cache line.
struct alignas(128) Lane {
    Lane(const Spec& run_spec, Role end_role, Schedule& end_schedule, std::size_t index);

    // `fd` is the open connection, or -1 where connections come and go within the phase.
    void begin(Phase phase, int fd);
    void end(Phase phase, int fd);
    // Adds what the library says of `fd`. Call it before the socket is shut down or closed.
    void collect_record(int fd);

    // A late receiver computes for a while instead of posting its receive.
    void before_receive() const {
        if (spec.receiver == Receiver::late) stay_busy();
    }
    Bytes next_message(bool last) {
        const Bytes bytes = outbound.next(last);
        sent_bytes.add(bytes.size());
        return bytes;
    }
    bool received(std::size_t count) {
        received_bytes.add(count);
        return inbound.received(count);
    }
    void configure(int fd);

    const Spec& spec;
    const Role role;
    Schedule& schedule;
    Descriptor listener;  // the server's
    Address server;       // the client's

    Outbound outbound;
    Inbound inbound;
    ByteCount sent_bytes, received_bytes;
    Buffers first_buffers, last_buffers;
    std::optional<Record> record;
    Stopwatch stopwatch;

private:
    void stay_busy() const;
    std::optional<Record> ask_library(int fd);

    Record at_begin_{};
    bool library_absent_ = false;
};

}  // namespace sdp::perf
