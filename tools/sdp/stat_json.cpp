// `sdp stat` as JSON.
#include "config/settings.h"
#include "tools/sdp/json.h"
#include "tools/sdp/stat_formats.h"

namespace sdp::tools {
namespace {

Json by_mode(const BytesByMode& counts) {
    Json json;
    for (const auto& [name, bytes] : carriers) json[std::string{name}] = counts.*bytes;
    return json;
}

Json trigger_json(Trigger trigger) {
    return trigger == Trigger::none ? Json() : Json(name_of(trigger));
}

void add_count(Json& counts, std::string_view name, std::uint64_t count) {
    const std::string key{name};
    counts[key] = counts.value(key, std::uint64_t{0}) + count;
}

// Its number, which lsns shows too.
Json namespace_json(const std::string& name) {
    const std::optional<std::uint64_t> number = namespace_number(name);
    return number ? Json(*number) : Json();
}

Json connection_json(const Process& process, const Connection& connection) {
    const Record& record = connection.record;
    const Reason limiting = connection.offloaded() ? record.zero_copy_reason : record.reason;
    Json json;
    json["pid"] = process.pid;
    json["program"] = process.program;
    json["fd"] = record.fd;
    json["role"] = record.accepted != 0 ? "server" : "client";
    json["local"] = connection.socket ? Json(connection.socket->local.text) : Json();
    json["remote"] = connection.socket ? Json(connection.socket->remote.text) : Json();
    json["network_namespace"] = namespace_json(process.network);
    json["pid_namespace"] = namespace_json(process.pid_namespace);
    json["offloaded"] = connection.offloaded();
    json["sending"] = record.sending != 0;
    json["receiving"] = record.receiving != 0;
    json["was_offloaded"] = record.was_offloaded != 0;
    json["fabric"] = connection.fabric();
    json["reason"] = describe(record.reason).code;
    json["trigger"] = trigger_json(record.trigger);
    json["peer_reason"] = connection.peer ? Json(connection.peer->code()) : Json();
    json["peer_trigger"] = trigger_json(connection.peer.value_or(Cause{}).trigger);
    json["zero_copy_reason"] = describe(record.zero_copy_reason).code;
    json["advice"] = describe(limiting).advice;
    if (record.reason == Reason::config_error) json["config_error"] = process.config_error;
    json["mode"] =
        record.mode < config::mode_names.size() ? config::mode_names[record.mode] : "unknown";
    json["sent"] = by_mode(record.sent);
    json["received"] = by_mode(record.received);
    json["sent_per_second"] = by_mode(connection.sent_per_second);
    json["received_per_second"] = by_mode(connection.received_per_second);
    json["srcavail_threshold"] = record.srcavail_threshold;
    json["sinkavail_threshold"] = record.sinkavail_threshold;
    for (const auto& [name, count] : counters) json[std::string{name}] = record.*count;
    return json;
}

Json process_json(const Process& process) {
    Json closed;
    closed["offloaded"] = process.closed.offloaded;
    for (const auto& [cause, count] : process.closed.stayed) add_count(closed, cause.code(), count);
    Json triggers = Json::object();
    for (const Counts* counts : {&process.closed.stayed, &process.closed.handed_back}) {
        for (const auto& [cause, count] : *counts) {
            if (cause.trigger != Trigger::none) add_count(triggers, name_of(cause.trigger), count);
        }
    }
    Json json;
    json["pid"] = process.pid;
    json["program"] = process.program;
    json["network_namespace"] = namespace_json(process.network);
    json["pid_namespace"] = namespace_json(process.pid_namespace);
    json["config_error"] = process.config_error.empty() ? Json() : Json(process.config_error);
    json["closed"] = std::move(closed);
    json["closed_triggers"] = std::move(triggers);
    json["unlisted"] = process.unlisted;
    json["sent"] = by_mode(process.sent);
    json["received"] = by_mode(process.received);
    return json;
}

}  // namespace

std::string survey_json(const Survey& survey, bool compact) {
    Json json;
    json["connections"] = Json::array();
    json["processes"] = Json::array();
    for (const Process& process : survey) {
        for (const Connection& connection : process.connections) {
            json["connections"].push_back(connection_json(process, connection));
        }
        json["processes"].push_back(process_json(process));
    }
    return json_text(json, compact);
}

std::string reasons_json() {
    Json json;
    for (const auto& [code, advice] : reason_texts) {
        if (!advice.empty()) json["reasons"][std::string{code}] = advice;
    }
    return json_text(json);
}

}  // namespace sdp::tools
