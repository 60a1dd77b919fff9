// The units of -f, the columns of -o, and the lines of -D.
#include "tools/sdpperf/netperf_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "config/words.h"

namespace sdp::perf {
namespace {

constexpr std::array units{
    Unit{'G', "GBytes", 1 << 30},   Unit{'M', "MBytes", 1 << 20},   Unit{'K', "KBytes", 1 << 10},
    Unit{'B', "Bytes", 1},          Unit{'g', "10^9bits", 1e9 / 8}, Unit{'m', "10^6bits", 1e6 / 8},
    Unit{'k', "10^3bits", 1e3 / 8}, Unit{'b', "10^0bits", 1.0 / 8}, Unit{'x', "Trans", 0}};

// A figure that this run does not have is -1, as netperf gives it.
constexpr int absent = -1;

struct Column {
    std::string name, heading, value;
};

std::vector<Column> columns_of(const Result& result, const Unit& unit) {
    const Spec& spec = result.spec;
    const bool stream = spec.is_stream();
    const std::optional<Latency> latency = result.latency();
    const auto fixed = [](double value, int decimals = 2) {
        return fmt::format("{:.{}f}", value, decimals);
    };
    const auto whole = [](bool known, auto value) {
        return known ? fmt::to_string(value) : fmt::to_string(absent);
    };
    const auto microseconds = [&](double Latency::*which) {
        return fixed(latency ? (*latency).*which : absent, 3);
    };
    std::vector<Column> columns{
        {"THROUGHPUT", "Throughput", fixed(rate_in(unit, spec, result.bytes_per_second()))},
        {"THROUGHPUT_UNITS", "Throughput Units", fmt::format("{}/s", unit.name)},
        {"ELAPSED_TIME", "Elapsed Time (sec)", fixed(result.seconds())},
        {"PROTOCOL", "Protocol", spec.unix_sockets ? "Unix" : "TCP"},
        {"DIRECTION", "Direction",
         !stream                     ? "Send|Recv"
         : spec.test == Test::stream ? "Send"
                                     : "Receive"},
        {"TRANSACTION_RATE", "Transaction Rate Tran/s",
         fixed(stream ? absent : result.messages_per_second(), 3)},
        {"RT_LATENCY", "Round Trip Latency usec/tran", microseconds(&Latency::mean)},
        {"MIN_LATENCY", "Minimum Latency Microseconds", microseconds(&Latency::min)},
        {"MEAN_LATENCY", "Mean Latency Microseconds", microseconds(&Latency::mean)},
        {"P50_LATENCY", "50th Percentile Latency Microseconds", microseconds(&Latency::p50)},
        {"P90_LATENCY", "90th Percentile Latency Microseconds", microseconds(&Latency::p90)},
        {"P99_LATENCY", "99th Percentile Latency Microseconds", microseconds(&Latency::p99)},
        {"MAX_LATENCY", "Maximum Latency Microseconds", microseconds(&Latency::max)},
        {"STDDEV_LATENCY", "Stddev Latency Microseconds", microseconds(&Latency::stddev)},
        {"REQUEST_SIZE", "Request Size Bytes", whole(!stream, spec.send_bytes)},
        {"RESPONSE_SIZE", "Response Size Bytes", whole(!stream, spec.receive_bytes)},
        {"BURST_SIZE", "Initial Burst Requests", whole(!stream, spec.burst)},
        {"SD_UNITS", "Service Demand Units", std::string{service_demand_unit(spec)}}};

    for (const Role role : {Role::client, Role::server}) {
        const bool local = role == Role::client;
        const EndReport& end = local ? result.client : result.server;
        const auto add = [&](std::string_view name, std::string_view heading, std::string value) {
            const bool of_socket = name.starts_with("SS_") || name.starts_with("SR_");
            const char* prefix = of_socket ? (local ? "L" : "R") : (local ? "LOCAL_" : "REMOTE_");
            columns.push_back({fmt::format("{}{}", prefix, name),
                               fmt::format("{} {}", local ? "Local" : "Remote", heading),
                               std::move(value)});
        };
        const HostCost cost = host_cost(result, role).value_or(HostCost{absent, absent});
        add("CPU_UTIL", "CPU Util %", fixed(cost.percent));
        add("CPU_COUNT", "CPU Count", whole(end.host_cpus != 0, end.host_cpus));
        add("SD", "Service Demand", fixed(cost.service_demand, 3));
        add("BYTES_SENT", "Bytes Sent", whole(true, end.sent_bytes));
        add("BYTES_RECVD", "Bytes Received", whole(true, end.received_bytes));
        add("SEND_SIZE", "Send Size", whole(stream && role == spec.leader(), spec.send_bytes));
        add("RECV_SIZE", "Recv Size", whole(stream && role != spec.leader(), spec.receive_bytes));
        const auto add_size = [&](std::string_view suffix, std::string_view when, Buffers sizes) {
            add(fmt::format("SS_SIZE{}", suffix), fmt::format("Send Socket Size {}", when),
                whole(sizes.send != 0, sizes.send));
            add(fmt::format("SR_SIZE{}", suffix), fmt::format("Recv Socket Size {}", when),
                whole(sizes.receive != 0, sizes.receive));
        };
        add_size("_REQ", "Requested", spec.buffers(role));
        add_size("", "Initial", end.first_buffers);
        add_size("_END", "Final", end.last_buffers);
    }
    return columns;
}

// Only the names and headings mean anything.
std::vector<Column> blank_columns() { return columns_of(Result{}, units[0]); }

std::string usual_selection(const Spec& spec) {
    const char* sizes = spec.test == Test::stream   ? "LSS_SIZE_END,RSR_SIZE_END,LOCAL_SEND_SIZE"
                        : spec.test == Test::maerts ? "RSS_SIZE_END,LSR_SIZE_END,REMOTE_SEND_SIZE"
                                                    : "LSS_SIZE_END,LSR_SIZE_END,RSR_SIZE_END,"
                                                      "RSS_SIZE_END,REQUEST_SIZE,RESPONSE_SIZE";
    const bool with_cpu = spec.client_host_cpu || spec.server_host_cpu;
    return fmt::format(
        "{},ELAPSED_TIME,THROUGHPUT,THROUGHPUT_UNITS{}", sizes,
        with_cpu ? ",LOCAL_CPU_UTIL,REMOTE_CPU_UTIL,LOCAL_SD,REMOTE_SD,SD_UNITS" : "");
}

std::string joined(const Selection& selection, const std::vector<Column>& columns,
                   std::string Column::*part) {
    std::string line;
    for (const std::size_t place : selection)
        line += (line.empty() ? "" : ",") + columns.at(place).*part;
    return line;
}

}  // namespace

Unit parse_unit(std::string_view text) {
    const auto* found = std::ranges::find(units, text.size() == 1 ? text[0] : 0, &Unit::letter);
    if (found != units.end()) return *found;
    throw std::runtime_error{config::quoted(text) + " is not one of G, M, K, B, g, m, k, b, x"};
}

Unit usual_unit(const Spec& spec) { return parse_unit(spec.is_stream() ? "m" : "x"); }

double rate_in(const Unit& unit, const Spec& spec, double bytes_per_second) {
    const std::size_t message = spec.send_bytes + (spec.is_stream() ? 0 : spec.receive_bytes);
    return bytes_per_second / (unit.bytes != 0 ? unit.bytes : static_cast<double>(message));
}

std::optional<HostCost> host_cost(const Result& result, Role role) {
    if (!result.spec.host_cpu(role)) return std::nullopt;
    const EndReport& end = role == Role::client ? result.client : result.server;
    const double work_per_second =
        result.spec.is_stream() ? result.bytes_per_second() / 1024 : result.messages_per_second();
    return HostCost{100 * end.host_busy,
                    1e6 * end.host_busy * static_cast<double>(end.host_cpus) / work_per_second};
}

std::string_view service_demand_unit(const Spec& spec) {
    return spec.is_stream() ? "usec/KB" : "usec/Tran";
}

Selection parse_selection(std::string_view text, const Spec& spec) {
    const std::vector<Column> columns = blank_columns();
    std::vector<std::string_view> names(columns.size());
    std::ranges::transform(columns, names.begin(),
                           [](const Column& column) { return std::string_view{column.name}; });
    const std::string list{text == "default" ? usual_selection(spec)
                           : text == "all"   ? selector_names()
                                             : std::string{text}};
    Selection selection;
    for (std::size_t start = 0; start <= list.size();) {
        const std::size_t comma = std::min(list.find(',', start), list.size());
        const auto wanted = config::trim(std::string_view{list}.substr(start, comma - start));
        const auto place = config::find_word(wanted, names);
        if (!place) {
            throw std::runtime_error{
                fmt::format("the output selector {} is not supported; -o '?' lists those that are",
                            config::quoted(wanted))};
        }
        selection.push_back(*place);
        start = comma + 1;
    }
    return selection;
}

std::string selector_names() {
    std::string names;
    for (const Column& column : blank_columns()) names += (names.empty() ? "" : ",") + column.name;
    return names;
}

std::string selection_heading(const Selection& selection) {
    return joined(selection, blank_columns(), &Column::heading);
}

std::string selection_values(const Selection& selection, const Result& result, const Unit& unit) {
    return joined(selection, columns_of(result, unit), &Column::value);
}

std::string interim_line(const Interim& interim, const Spec& spec, const Unit& unit, bool as_csv) {
    const double rate = rate_in(unit, spec, static_cast<double>(interim.bytes) / interim.seconds);
    if (as_csv) {
        return fmt::format("{:7.2f},{}/s,{:.3f},{:.3f}", rate, unit.name, interim.seconds,
                           interim.ended_at);
    }
    return fmt::format("Interim result: {:7.2f} {}/s over {:.3f} seconds ending at {:.3f}", rate,
                       unit.name, interim.seconds, interim.ended_at);
}

}  // namespace sdp::perf
