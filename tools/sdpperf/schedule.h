// The clock of one end: moves its connections from warm-up to measurement to the finish.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "tools/sdpperf/spec.h"

namespace sdp::perf {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

enum class Phase : std::uint8_t { warmup, measured };
inline constexpr std::array phases{Phase::warmup, Phase::measured};

// One thread sleeps in conduct() and raises flags, so the measuring loops read no clock.
class Schedule {
public:
    // From the first connection's start of the measured phase to the last one's end of it.
    struct Window {
        double seconds, cpu_seconds;
        double host_ticks, host_idle_ticks;  // of all processors, where the run asks for them
    };

    Schedule(const Spec& spec, Role role)
        : spec_{spec}, leads_{spec.leader() == role}, reads_host_{spec.host_cpu(role)} {}

    // Returns once every connection has finished. Throws on a failure or at the deadline.
    Window conduct();

    // For a thread that watches the measured phase. Each is false once that is over, or has failed.
    bool await_measurement();
    bool measure_until(Clock::time_point time);

    // For the connections.
    bool is_over(Phase phase) const {
        return phases_over_.load(std::memory_order_relaxed) > static_cast<int>(phase);
    }
    void begin(Phase phase);
    void end(Phase phase);
    void finish();
    void fail(std::string cause);

private:
    const Spec& spec_;
    const bool leads_, reads_host_;
    std::atomic<int> phases_over_{0};

    std::mutex mutex_;
    std::condition_variable changed_;
    std::array<std::size_t, phases.size()> begun_{};
    std::size_t ended_ = 0, finished_ = 0;
    std::optional<std::string> failure_;
    Window start_{}, stop_{};
};

}  // namespace sdp::perf
