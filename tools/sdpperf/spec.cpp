// The limits of a run.
#include "tools/sdpperf/spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <stdexcept>

#include "config/words.h"

namespace sdp::perf {
namespace {

// Enough for an emulated guest to drain its buffers.
constexpr double grace_seconds = 30;
// A message that has begun is finished, however slow the link.
constexpr double slowest_bytes_per_second = 1 << 20;

template <class Number>
void require_within(std::string_view what, Number value, Number least, Number most) {
    if (value >= least && value <= most) return;
    throw std::runtime_error{
        fmt::format("{} must be from {} to {}, not {}", what, least, most, value)};
}

}  // namespace

std::size_t index_of_choice(std::span<const std::string_view> choices, std::string_view text) {
    if (const auto index = config::find_word(text, choices)) return *index;
    throw std::runtime_error{
        fmt::format("{} is not one of {}", config::quoted(text), fmt::join(choices, ", "))};
}

double Spec::deadline_seconds() const {
    const auto under_way = static_cast<double>((send_bytes + receive_bytes) * connections);
    return warmup_seconds + seconds + grace_seconds + under_way / slowest_bytes_per_second;
}

void validate(const Spec& spec) {
    for (const std::size_t bytes : {spec.send_bytes, spec.receive_bytes}) {
        require_within<std::size_t>("a size in bytes", bytes, 1, max_message_bytes);
    }
    require_within<std::size_t>("the number of connections", spec.connections, 1, max_connections);
    require_within("the length in seconds", spec.seconds, 0.001, max_seconds);
    require_within("the warm-up in seconds", spec.warmup_seconds, 0.0, max_seconds);
    for (const std::size_t delay : {spec.late_by_us, spec.interval_us}) {
        require_within<std::size_t>("a delay in microseconds", delay, 0, max_delay_us);
    }
    for (const int cpu : {spec.client_cpu, spec.server_cpu}) {
        if (cpu != any_cpu) require_within("a CPU's number", cpu, 0, CPU_SETSIZE - 1);
    }
    require_within<std::size_t>("a burst", spec.burst, 0, max_burst);
    if (spec.burst != 0 && spec.test != Test::rr) throw std::runtime_error{"-b is for TCP_RR"};
    for (const Buffers& buffers : {spec.client_buffers, spec.server_buffers}) {
        require_within<std::size_t>("a socket's buffer in bytes",
                                    std::max(buffers.send, buffers.receive), 0, max_buffer_bytes);
    }
    if (spec.interim_seconds != 0)
        require_within("the interim in seconds", spec.interim_seconds, 0.001, max_seconds);
    if ((spec.send_bytes + spec.receive_bytes) * spec.connections > max_buffer_bytes) {
        throw std::runtime_error{"the buffers of all connections together may take at most 1 GiB"};
    }
}

}  // namespace sdp::perf
