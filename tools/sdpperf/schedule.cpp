// The clock of one end.
#include "tools/sdpperf/schedule.h"

#include <fmt/format.h>

#include <ctime>
#include <stdexcept>

namespace sdp::perf {
namespace {

using Seconds = std::chrono::duration<double>;

double read_clock(clockid_t clock) {
    timespec time{};
    ::clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// The whole process's CPU time, so that the library's own thread counts too.
Schedule::Window read_clocks() {
    return {read_clock(CLOCK_MONOTONIC), read_clock(CLOCK_PROCESS_CPUTIME_ID)};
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
            "measurement and {} its end",
            spec_.deadline_seconds(), begun_[0], spec_.connections, begun_[1], ended_)};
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
    return {stop_.seconds - start_.seconds, stop_.cpu_seconds - start_.cpu_seconds};
}

void Schedule::begin(Phase phase) {
    const std::lock_guard lock{mutex_};
    const std::size_t count = ++begun_.at(static_cast<std::size_t>(phase));
    if (phase == Phase::measured && count == 1) start_ = read_clocks();
    if (leads_ && count == spec_.connections) changed_.notify_one();
}

void Schedule::end(Phase phase) {
    const std::lock_guard lock{mutex_};
    if (phase == Phase::measured && ++ended_ == spec_.connections) stop_ = read_clocks();
}

void Schedule::finish() {
    const std::lock_guard lock{mutex_};
    if (++finished_ == spec_.connections) changed_.notify_one();
}

void Schedule::fail(std::string cause) {
    const std::lock_guard lock{mutex_};
    if (!failure_) failure_ = std::move(cause);
    changed_.notify_one();
}

}  // namespace sdp::perf
