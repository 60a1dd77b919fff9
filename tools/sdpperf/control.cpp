// The control messages, to and from JSON.
#include "tools/sdpperf/control.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "tools/sdpperf/json.h"

namespace sdp::perf {
namespace {

constexpr int protocol_version = 1;
// A server without it, of release 0.1.0, skips the fields that were added since.
constexpr const char* reads_additions = "reads_additions";
// The messages nest four deep, and copying a Json recurses.
constexpr int max_depth = 8;

// Each lists a structure's fields once, for both directions.
void visit_spec(auto& spec, auto visit) {
    visit("test", spec.test);
    visit("client_mode", spec.client_mode);
    visit("server_mode", spec.server_mode);
    visit("calls", spec.calls);
    visit("receiver", spec.receiver);
    visit("send_bytes", spec.send_bytes);
    visit("receive_bytes", spec.receive_bytes);
    visit("connections", spec.connections);
    visit("seconds", spec.seconds);
    visit("warmup_seconds", spec.warmup_seconds);
    visit("late_by_us", spec.late_by_us);
    visit("interval_us", spec.interval_us);
    visit("client_cpu", spec.client_cpu);
    visit("server_cpu", spec.server_cpu);
    visit("verify", spec.verify);
    visit("nagle", spec.nagle);
    visit("unix_sockets", spec.unix_sockets);
}

// What release 0.1.0 does not send.
void visit_added_spec(auto& spec, auto visit) {
    visit("burst", spec.burst);
    visit("client_send_buffer", spec.client_buffers.send);
    visit("client_receive_buffer", spec.client_buffers.receive);
    visit("server_send_buffer", spec.server_buffers.send);
    visit("server_receive_buffer", spec.server_buffers.receive);
    visit("client_host_cpu", spec.client_host_cpu);
    visit("server_host_cpu", spec.server_host_cpu);
    visit("interim_seconds", spec.interim_seconds);
}

void visit_added_totals(auto& report, auto visit) {
    visit("host_busy", report.host_busy);
    visit("host_cpus", report.host_cpus);
    visit("first_send_buffer", report.first_buffers.send);
    visit("first_receive_buffer", report.first_buffers.receive);
    visit("last_send_buffer", report.last_buffers.send);
    visit("last_receive_buffer", report.last_buffers.receive);
}

void visit_interim(auto& interim, auto visit) {
    visit("bytes", interim.bytes);
    visit("seconds", interim.seconds);
    visit("ended_at", interim.ended_at);
}

// Only the client measures it, and its worker is always of its own release.
void visit_latency(auto& latency, auto visit) {
    visit("mean", latency.mean);
    visit("p50", latency.p50);
    visit("p90", latency.p90);
    visit("p99", latency.p99);
    visit("p999", latency.p999);
    visit("max", latency.max);
    visit("min", latency.min);
    visit("stddev", latency.stddev);
}

void visit_totals(auto& report, auto visit) {
    visit("seconds", report.seconds);
    visit("cpu_seconds", report.cpu_seconds);
    visit("sent_bytes", report.sent_bytes);
    visit("received_bytes", report.received_bytes);
}

auto writer(Json& json) {
    return [&json]<class Value>(const char* key, const Value& value) {
        if constexpr (std::is_enum_v<Value>) {
            json[key] = name(value);
        } else {
            json[key] = value;
        }
    };
}

auto reader(const Json& json) {
    return [&json]<class Value>(const char* key, Value& value) {
        const Json& found = json.at(key);
        if constexpr (std::is_enum_v<Value>) {
            value = parse_choice<Value>(found.get<std::string>());
        } else {
            if (std::is_integral_v<Value> && found.is_number_float()) {
                throw std::runtime_error{fmt::format("{} must be a whole number", key)};
            }
            value = found.get<Value>();
        }
    };
}

auto reader_of_present(const Json& json) {
    return [&json](const char* key, auto& value) {
        if (json.contains(key)) reader(json)(key, value);
    };
}

Json record_json(const Record& record) {
    const auto fabric = static_cast<std::size_t>(record.fabric);
    Json json;
    json["fabric"] = fabric_names.at(fabric < fabric_names.size() ? fabric : 0);
    json["reason"] = describe(record.reason).code;
    json["zero_copy_reason"] = describe(record.zero_copy_reason).code;
    json["sent"] = as_json(record.sent);
    json["received"] = as_json(record.received);
    json["srcavail_threshold"] = record.srcavail_threshold;
    json["sinkavail_threshold"] = record.sinkavail_threshold;
    for (const auto& [key, count] : counters) json[std::string{key}] = record.*count;
    return json;
}

// A code from a later release lands past the table's end, where describe() calls it unknown.
Reason reason_from(const Json& code) {
    const auto* found = std::ranges::find(reason_texts, code.get<std::string>(), &ReasonText::code);
    return static_cast<Reason>(found - reason_texts.begin());
}

Record record_from(const Json& json) {
    Record record{};
    record.fabric = static_cast<FabricKind>(
        index_of_choice(fabric_names, json.at("fabric").get<std::string>()));
    record.reason = reason_from(json.at("reason"));
    record.zero_copy_reason = reason_from(json.at("zero_copy_reason"));
    for (const auto& [key, bytes] : carriers) {
        reader(json.at("sent"))(key.data(), record.sent.*bytes);
        reader(json.at("received"))(key.data(), record.received.*bytes);
    }
    reader(json)("srcavail_threshold", record.srcavail_threshold);
    reader(json)("sinkavail_threshold", record.sinkavail_threshold);
    for (const auto& [key, count] : counters) reader(json)(key.data(), record.*count);
    return record;
}

auto decode(std::string_view line, auto convert) {
    try {
        const Json json = Json::parse(line, [](int depth, Json::parse_event_t, const Json&) {
            if (depth > max_depth) throw std::runtime_error{"a control message nests too deeply"};
            return true;
        });
        if (json.contains("error")) throw std::runtime_error{json["error"].get<std::string>()};
        return convert(json);
    } catch (const Json::exception& error) {
        throw std::runtime_error{fmt::format("not an sdpperf control message ({})", error.what())};
    }
}

}  // namespace

Json as_json(const Spec& spec) {
    Json json;
    visit_spec(spec, writer(json));
    visit_added_spec(spec, writer(json));
    return json;
}

Json as_json(const BytesByMode& bytes) {
    Json json;
    for (const auto& [key, count] : carriers) json[std::string{key}] = bytes.*count;
    return json;
}

Json as_json(const Latency& latency) {
    Json json;
    visit_latency(latency, writer(json));
    return json;
}

Json as_json(const EndReport& report) {
    Json json;
    visit_totals(report, writer(json));
    visit_added_totals(report, writer(json));
    if (report.latency) json["latency_us"] = as_json(*report.latency);
    json["library"] = report.record ? record_json(*report.record) : Json{};
    return json;
}

std::string dump(const Json& json, int indent) {
    return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

std::string encode(const Order& order) {
    return dump({{"version", protocol_version},
                 {"spec", as_json(order.spec)},
                 {"role", name(order.role)},
                 {"host", order.host},
                 {"ports", order.ports}});
}

std::string encode(const Ports& ports) { return dump({{"ports", ports}, {reads_additions, true}}); }

std::string encode(const Interim& interim) {
    Json json;
    visit_interim(interim, writer(json["interim"]));
    return dump(json);
}

std::string encode(const EndReport& report) { return dump(as_json(report)); }
std::string encode_error(std::string_view cause) { return dump({{"error", cause}}); }

Order decode_order(std::string_view line) {
    return decode(line, [](const Json& json) {
        if (json.at("version") != protocol_version) {
            throw std::runtime_error{"the two ends run different releases of sdpperf"};
        }
        Order order;
        visit_spec(order.spec, reader(json.at("spec")));
        visit_added_spec(order.spec, reader_of_present(json.at("spec")));
        validate(order.spec);
        reader(json)("role", order.role);
        reader(json)("host", order.host);
        reader(json)("ports", order.ports);
        return order;
    });
}

Ports decode_ports(std::string_view line, const Spec& spec) {
    return decode(line, [&spec](const Json& json) {
        if ((spec.server_host_cpu || spec.server_buffers != Buffers{}) &&
            !json.contains(reads_additions))
            throw std::runtime_error{"-C and -S need release 0.2.0 or later there"};
        return json.at("ports").get<Ports>();
    });
}

std::optional<Interim> decode_interim(std::string_view line) {
    return decode(line, [](const Json& json) {
        std::optional<Interim> interim;
        if (json.contains("interim")) visit_interim(interim.emplace(), reader(json["interim"]));
        return interim;
    });
}

EndReport decode_report(std::string_view line) {
    return decode(line, [](const Json& json) {
        EndReport report;
        visit_totals(report, reader(json));
        visit_added_totals(report, reader_of_present(json));
        if (json.contains("latency_us")) {
            visit_latency(report.latency.emplace(), reader(json["latency_us"]));
        }
        if (!json.at("library").is_null()) report.record = record_from(json["library"]);
        return report;
    });
}

}  // namespace sdp::perf
