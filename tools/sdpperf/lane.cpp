// The bookkeeping of one connection, outside the measuring loop.
#include "tools/sdpperf/lane.h"

#include "tools/sdpperf/end_report.h"

namespace sdp::perf {
namespace {

// Above this a clock read is lost in the noise.
constexpr double slow_round_trip_ns = 5000;
// One in 17, a prime, so as not to fall in step with work done every so many messages.
constexpr unsigned skipped_when_fast = 16;

Pattern pattern_from(Role sender, const Spec& spec, std::size_t lane) {
    const bool leads = sender == spec.leader();
    const std::size_t response_bytes = spec.is_stream() ? 1 : spec.receive_bytes;
    return {.message_bytes = leads ? spec.send_bytes : response_bytes,
            .seed = lane * 2 + (leads ? 0 : 1),
            .verify = spec.verify};
}

Inbound inbound_at(Role role, const Spec& spec, std::size_t lane) {
    const Role sender = role == Role::client ? Role::server : Role::client;
    const Pattern pattern = pattern_from(sender, spec, lane);
    const bool is_sink = spec.is_stream() && sender == spec.leader();
    return {pattern, is_sink ? spec.receive_bytes : pattern.message_bytes};
}

}  // namespace

void Stopwatch::restart() {
    const bool fast = samples_.count() != 0 && samples_.percentile_ns(50) < slow_round_trip_ns;
    skipped_ = fast ? skipped_when_fast : 0;
    starts_ = stops_ = sampled_ = 0;
    samples_ = {};
}

Lane::Lane(const Spec& run_spec, Role end_role, Schedule& end_schedule, std::size_t index)
    : spec{run_spec},
      role{end_role},
      schedule{end_schedule},
      outbound{pattern_from(role, spec, index)},
      inbound{inbound_at(role, spec, index)} {}

void Lane::begin(Phase phase, int fd) {
    sent_bytes.clear();
    received_bytes.clear();
    record.reset();
    stopwatch.restart();
    if (fd >= 0) at_begin_ = ask_library(fd).value_or(Record{});
    schedule.begin(phase);
}

void Lane::end(Phase phase, int fd) {
    schedule.end(phase);
    if (fd >= 0) collect_record(fd);
    last_buffers = fd >= 0 ? buffers_of(fd) : first_buffers;
}

void Lane::collect_record(int fd) {
    const std::optional<Record> now = ask_library(fd);
    if (!now) return;
    if (!record) record.emplace();
    add_difference(*record, at_begin_, *now);
}

void Lane::configure(int fd) {
    // Unlike TCP's, a Unix socket takes nothing over from its listener.
    if (spec.unix_sockets) set_buffers(fd, spec.buffers(role));
    if (first_buffers == Buffers{}) first_buffers = buffers_of(fd);
    if (!spec.nagle && !spec.unix_sockets) disable_nagle(fd);
}

void Lane::stay_busy() const {
    const auto until = Clock::now() + std::chrono::microseconds{spec.late_by_us};
    while (Clock::now() < until) {
    }
}

std::optional<Record> Lane::ask_library(int fd) {
    // Asking again would cost plain TCP a system call for each short connection.
    if (library_absent_) return std::nullopt;
    Record answer{};
    socklen_t size = sizeof answer;
    library_absent_ = ::getsockopt(fd, record_level, record_option, &answer, &size) != 0;
    return library_absent_ ? std::nullopt : std::optional{answer};
}

}  // namespace sdp::perf
