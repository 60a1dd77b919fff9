// The figures that follow from a run.
#include "tools/sdpperf/result.h"

namespace sdp::perf {
namespace {

// A mode has fallen back when it carried less than this.
constexpr double expected_share = 0.9;

constexpr ReasonText no_library{
    "no_library", "One end ran without the library. Choose a mode for both ends, or preload it."};
constexpr ReasonText late_offload{
    "late_offload", "The connection was still on TCP when timing began. Lengthen --warmup."};
constexpr ReasonText non_blocking{
    "non_blocking", "Only a blocking call can advertise its buffer. Use --calls blocking."};
constexpr ReasonText not_advertised{
    "not_advertised",
    "The library copied instead: the calls were too small, or the advertisements were not "
    "answered in time. Use larger messages, on idle cores."};

std::optional<ReasonText> recorded(const Result& result, Reason Record::*field) {
    for (const EndReport* end : {&result.client, &result.server}) {
        if (end->record && (*end->record).*field != Reason::none) {
            return describe((*end->record).*field);
        }
    }
    return std::nullopt;
}

}  // namespace

double Result::cpu_ns_per_message() const {
    return (client.cpu_seconds + server.cpu_seconds) * 1e9 / static_cast<double>(messages());
}

double Result::cpu_ns_per_byte() const {
    return (client.cpu_seconds + server.cpu_seconds) * 1e9 / static_cast<double>(bytes());
}

std::optional<Latency> Result::latency() const {
    std::optional<Latency> sampled = client.latency;
    // Back to back, the rate gives a mean over every round trip, free of the clock's own cost.
    if (sampled && spec.interval_us == 0) {
        sampled->mean =
            1e6 * static_cast<double>(spec.connections * (1 + spec.burst)) / messages_per_second();
    }
    return sampled;
}

BytesByMode Result::carried() const {
    BytesByMode total{};
    for (const EndReport* end : {&client, &server}) {
        // All that a stream's sender receives is the token that ends the phase.
        if (end->received_bytes == 0) continue;
        const BytesByMode all_tcp{end->received_bytes, 0, 0, 0};
        const BytesByMode& received = end->record ? end->record->received : all_tcp;
        for (const auto& [name, count] : carriers) total.*count += received.*count;
    }
    return total;
}

std::optional<ReasonText> Result::fallback() const {
    const auto asks_for_sdp = [](Mode mode) { return mode != Mode::inherit && mode != Mode::tcp; };
    const bool library_expected = client.record || server.record ||
                                  asks_for_sdp(spec.client_mode) || asks_for_sdp(spec.server_mode);
    if (!library_expected || spec.unix_sockets) return std::nullopt;
    if (!client.record || !server.record) return no_library;

    const BytesByMode by = carried();
    const auto enough = [this](std::uint64_t count) {
        return static_cast<double>(count) >= expected_share * static_cast<double>(bytes());
    };
    if (!enough(by.bcopy + by.srcavail + by.sinkavail)) {
        return recorded(*this, &Record::reason).value_or(late_offload);
    }
    const Mode mode = spec.client_mode == spec.server_mode ? spec.client_mode : Mode::automatic;
    if (mode != Mode::srcavail && mode != Mode::sinkavail) return std::nullopt;
    if (enough(mode == Mode::srcavail ? by.srcavail : by.sinkavail)) return std::nullopt;
    return recorded(*this, &Record::zero_copy_reason)
        .value_or(spec.calls == Calls::blocking ? not_advertised : non_blocking);
}

}  // namespace sdp::perf
