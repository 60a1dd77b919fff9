// The clock of one end.
#include "tools/sdpperf/schedule.h"

#include <fmt/format.h>

#include <ctime>
#include <fstream>
#include <numeric>
#include <stdexcept>

namespace sdp::perf {
namespace {

double read_clock(clockid_t clock) {
    timespec time{};
    ::clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// The whole process's CPU time, so that the library's own thread counts too.
Schedule::Window read_clocks(bool with_host) {
    Schedule::Window now{read_clock(CLOCK_MONOTONIC), read_clock(CLOCK_PROCESS_CPUTIME_ID), 0, 0};
    if (!with_host) return now;
    // Any later field counts the guests' time again.
    enum : std::uint8_t { idle = 3, waiting_for_disk = 4, fields = 8 };
    std::ifstream file{"/proc/stat"};
    std::string label;
    std::array<double, fields> ticks{};
    file >> label;
    for (double& each : ticks) file >> each;
    if (!file) throw std::runtime_error{"-c and -C need /proc/stat, which cannot be read"};
    now.host_ticks = std::accumulate(ticks.begin(), ticks.end(), 0.0);
    now.host_idle_ticks = ticks[idle] + ticks[waiting_for_disk];
    return now;
}

}  // namespace

Schedule::Window Schedule::conduct() {
    const auto deadline = Clock::now() + Seconds{spec_.deadline_seconds()};
    std::unique_lock lock{mutex_};
    const auto await_all = [&](const std::size_t& count) {
        const bool in_time = changed_.wait_until(
            lock, deadline, [&] { return failure_ || count == spec_.connections; });
        if (failure_) throw std::runtime_error{*failure_};
        if (in_time) return;
        throw std::runtime_error{fmt::format(
            "not finished after {:.0f} seconds: {} of {} connections began, {} reached the "
            "measurement and {} its end{}",
            spec_.deadline_seconds(), begun_[0], spec_.connections, begun_[1], ended_,
            spec_.burst != 0
                ? ". The burst may not fit the sockets' buffers: lower -b, or raise -s and -S"
                : "")};
    };
    if (leads_) {
        for (const Phase phase : phases) {
            await_all(begun_.at(static_cast<std::size_t>(phase)));
            const Seconds length{phase == Phase::warmup ? spec_.warmup_seconds : spec_.seconds};
            changed_.wait_for(lock, length, [&] { return failure_.has_value(); });
            ++phases_over_;
        }
    }
    await_all(finished_);
    return {stop_.seconds - start_.seconds, stop_.cpu_seconds - start_.cpu_seconds,
            stop_.host_ticks - start_.host_ticks, stop_.host_idle_ticks - start_.host_idle_ticks};
}

bool Schedule::await_measurement() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return failure_ || begun_.back() == spec_.connections; });
    return !failure_;
}

bool Schedule::measure_until(Clock::time_point time) {
    std::unique_lock lock{mutex_};
    return !changed_.wait_until(lock, time,
                                [&] { return failure_ || finished_ == spec_.connections; });
}

void Schedule::begin(Phase phase) {
    const std::lock_guard lock{mutex_};
    const std::size_t count = ++begun_.at(static_cast<std::size_t>(phase));
    if (phase == Phase::measured && count == 1) start_ = read_clocks(reads_host_);
    if (count == spec_.connections) changed_.notify_all();
}

void Schedule::end(Phase phase) {
    const std::lock_guard lock{mutex_};
    if (phase == Phase::measured && ++ended_ == spec_.connections) stop_ = read_clocks(reads_host_);
}

void Schedule::finish() {
    const std::lock_guard lock{mutex_};
    if (++finished_ == spec_.connections) changed_.notify_all();
}

void Schedule::fail(std::string cause) {
    const std::lock_guard lock{mutex_};
    if (!failure_) failure_ = std::move(cause);
    changed_.notify_all();
}

}  // namespace sdp::perf
