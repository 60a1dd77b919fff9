// The process that is one end of one run.
#include "tools/sdpperf/worker.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "tools/sdpperf/control.h"
#include "tools/sdpperf/conversation.h"
#include "tools/sdpperf/line_channel.h"

namespace sdp::perf {
namespace {

void pin_to(int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (::sched_setaffinity(0, sizeof only, &only) != 0) {
        throw_errno(fmt::format("cannot run on CPU {}", cpu));
    }
}

Address address_of(const Order& order, std::uint32_t port) {
    return order.spec.unix_sockets ? Address::abstract_unix(port)
                                   : Address::resolve(order.host, port).front();
}

Latency latency_of(const Histogram& samples) {
    constexpr double ns_per_us = 1000;
    return {.mean = samples.mean_ns() / ns_per_us,
            .p50 = samples.percentile_ns(50) / ns_per_us,
            .p90 = samples.percentile_ns(90) / ns_per_us,
            .p99 = samples.percentile_ns(99) / ns_per_us,
            .p999 = samples.percentile_ns(99.9) / ns_per_us,
            .max = samples.max_ns() / ns_per_us,
            .min = samples.min_ns() / ns_per_us,
            .stddev = samples.stddev_ns() / ns_per_us};
}

EndReport sum_up(const std::list<Lane>& lanes, Schedule::Window window) {
    EndReport report;
    report.seconds = window.seconds;
    report.cpu_seconds = window.cpu_seconds;
    report.first_buffers = lanes.front().first_buffers;
    report.last_buffers = lanes.front().last_buffers;
    if (lanes.front().spec.host_cpu(lanes.front().role)) {
        report.host_cpus = static_cast<std::size_t>(::sysconf(_SC_NPROCESSORS_ONLN));
        if (window.host_ticks > 0)
            report.host_busy = std::clamp(1 - window.host_idle_ticks / window.host_ticks, 0.0, 1.0);
    }
    Histogram samples;
    for (const Lane& lane : lanes) {
        report.sent_bytes += lane.sent_bytes.get();
        report.received_bytes += lane.received_bytes.get();
        samples.merge(lane.stopwatch.samples());
        if (!lane.record) continue;
        if (!report.record) report.record.emplace();
        add_difference(*report.record, {}, *lane.record);
    }
    if (samples.count() != 0) report.latency = latency_of(samples);
    return report;
}

void send_interims(const std::list<Lane>& lanes, Schedule& schedule,
                   const LineChannel& control) try {
    const auto bytes_so_far = [&lanes] {
        std::uint64_t bytes = 0;
        for (const Lane& lane : lanes) bytes += lane.sent_bytes.get() + lane.received_bytes.get();
        return bytes;
    };
    if (!schedule.await_measurement()) return;
    const auto period =
        std::chrono::ceil<Clock::duration>(Seconds{lanes.front().spec.interim_seconds});
    Clock::time_point began = Clock::now();
    for (std::uint64_t before = bytes_so_far(); schedule.measure_until(began + period);) {
        const std::uint64_t bytes = bytes_so_far();
        const Clock::time_point now = Clock::now();
        control.send(encode(Interim{
            .bytes = bytes - std::exchange(before, bytes),
            .seconds = Seconds{now - std::exchange(began, now)}.count(),
            .ended_at = Seconds{std::chrono::system_clock::now().time_since_epoch()}.count()}));
    }
} catch (const std::exception& error) {
    schedule.fail(error.what());
}

EndReport carry_out(const Order& order, const LineChannel& control) {
    const Spec& spec = order.spec;
    if (spec.cpu(order.role) != any_cpu) pin_to(spec.cpu(order.role));

    Schedule schedule{spec, order.role};
    std::list<Lane> lanes;
    Ports ports;
    for (std::size_t index = 0; index < spec.connections; ++index) {
        Lane& lane = lanes.emplace_back(spec, order.role, schedule, index);
        if (order.role == Role::client) {
            lane.server = address_of(order, order.ports.at(index));
        } else {
            lane.listener = listen_on(address_of(order, 0), spec.server_buffers);
            ports.push_back(Address::local_of(lane.listener.get()).port());
        }
    }
    if (order.role == Role::server) control.send(encode(ports));

    auto threads =
        spec.calls == Calls::asio ? start_with_asio(lanes) : start_with_plain_calls(lanes);
    try {
        if (order.role == Role::client && spec.interim_seconds != 0)
            threads.emplace_back([&] { send_interims(lanes, schedule, control); });
        const Schedule::Window window = schedule.conduct();
        for (std::thread& thread : threads) thread.join();
        return sum_up(lanes, window);
    } catch (const std::exception& error) {
        // Threads may be blocked for good on the lanes' buffers, so nothing can be unwound.
        control.send(encode_error(error.what()));
        std::_Exit(EXIT_FAILURE);
    }
}

}  // namespace

int work() {
    // An abandoned worker would spin on for the whole length of its run.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    LineChannel control{Descriptor{STDIN_FILENO}, "sdpperf"};
    try {
        const Order order = decode_order(control.receive(answer_seconds));
        control.send(encode(carry_out(order, control)));
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        control.send(encode_error(error.what()));
        return EXIT_FAILURE;
    }
}

}  // namespace sdp::perf
