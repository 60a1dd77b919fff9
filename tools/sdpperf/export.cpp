// Results as JSON and CSV.
#include "tools/sdpperf/export.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tools/sdpperf/json.h"

namespace sdp::perf {
namespace {

Json figures_of(const Result& result) {
    Json json;
    json["spec"] = as_json(result.spec);
    json["seconds"] = result.seconds();
    json["messages"] = result.messages();
    json["bytes"] = result.bytes();
    json["messages_per_second"] = result.messages_per_second();
    json["bytes_per_second"] = result.bytes_per_second();
    const auto latency = result.latency();
    json["latency_us"] = latency ? as_json(*latency) : Json{};
    json["cpu_ns_per_message"] = result.cpu_ns_per_message();
    json["cpu_ns_per_byte"] = result.cpu_ns_per_byte();
    json["carried"] = as_json(result.carried());
    json["fallback"] = nullptr;
    if (const auto fallback = result.fallback()) {
        json["fallback"] = {{"reason", fallback->code}, {"remedy", fallback->advice}};
    }
    for (const Role role : {Role::client, Role::server}) {
        Json end = as_json(role == Role::client ? result.client : result.server);
        end.erase("latency_us");
        json[std::string{name(role)}] = std::move(end);
    }
    return json;
}

// Every field is a number or a word from a fixed list, so none needs quoting.
std::string csv_line(const Result& result) {
    const auto latency = result.latency();
    const auto fallback = result.fallback();
    const BytesByMode by = result.carried();
    return fmt::format(
        "{},{},{},{:.0f},{:.1f},{},{:.5f},{:.1f},{},{},{},{},{}\n", name(result.spec.test),
        result.spec.send_bytes, name(result.spec.client_mode), result.bytes_per_second(),
        result.messages_per_second(),
        latency ? fmt::format("{:.3f},{:.3f},{:.3f}", latency->mean, latency->p50, latency->p99)
                : ",,",
        result.cpu_ns_per_byte(), result.cpu_ns_per_message(), by.tcp, by.bcopy, by.srcavail,
        by.sinkavail, fallback ? fallback->code : "");
}

}  // namespace

std::string json_text(const Result& result) { return dump(figures_of(result), 2) + '\n'; }

std::string json_text(const Comparison& comparison) {
    Json results = Json::array();
    for (const Row& row : comparison) {
        for (const Result& result : row) results.push_back(figures_of(result));
    }
    return dump({{"results", std::move(results)}}, 2) + '\n';
}

std::string csv_text(const Comparison& comparison) {
    std::string text =
        "test,size,mode,bytes_per_second,messages_per_second,mean_us,p50_us,p99_us,"
        "cpu_ns_per_byte,cpu_ns_per_message,tcp_bytes,bcopy_bytes,srcavail_bytes,sinkavail_bytes,"
        "fallback\n";
    for (const Row& row : comparison) {
        for (const Result& result : row) text += csv_line(result);
    }
    return text;
}

}  // namespace sdp::perf
