// `sdp stat` in Prometheus's text format. Series are by process: by connection they would be
// endless.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "tools/common/text.h"
#include "tools/sdp/stat_formats.h"

namespace sdp::tools {
namespace {

// By the labels that follow the process's own.
using Samples = std::map<std::string, std::uint64_t>;

struct Metric {
    std::string_view name, type, help;
    Samples (*of_process)(const Process& process);
    Samples (*of_family)(const EndedWorkers& family) = nullptr;
};

std::string label_value(std::string_view text) {
    std::string value;
    for (const char c : printable(text)) {
        if (c == '\\' || c == '"') value += '\\';
        value += c;
    }
    return value;
}

Samples open_connections(const Process& process) {
    Samples samples;
    for (const Connection& each : process.connections) {
        ++samples[fmt::format(R"(,fabric="{}",reason="{}")", each.fabric(),
                              describe(each.record.reason).code)];
    }
    return samples;
}

template <class Owner>
Samples closed_connections(const Owner& owner) {
    Samples samples{{R"(,outcome="offloaded")", owner.closed.offloaded}};
    for (const auto& [cause, count] : owner.closed.stayed)
        samples[fmt::format(R"(,outcome="{}")", cause.code())] += count;
    return samples;
}

template <class Owner>
Samples bytes_carried(const Owner& owner) {
    Samples samples;
    for (const auto& [name, bytes] : carriers) {
        samples[fmt::format(R"(,direction="sent",mode="{}")", name)] = owner.sent.*bytes;
        samples[fmt::format(R"(,direction="received",mode="{}")", name)] = owner.received.*bytes;
    }
    return samples;
}

Samples config_errors(const Process& process) {
    return {{"", process.config_error.empty() ? 0 : 1}};
}

constexpr auto metrics = std::to_array<Metric>({
    {"sdp_connections", "gauge", "Open connections, by fabric or by why they are on TCP.",
     open_connections},
    {"sdp_closed_connections_total", "counter",
     "Closed connections: offloaded, or by why they never were.", closed_connections<Process>,
     closed_connections<EndedWorkers>},
    {"sdp_bytes_total", "counter", "Bytes by direction and mode.", bytes_carried<Process>,
     bytes_carried<EndedWorkers>},
    {"sdp_config_error", "gauge", "1 if the process's configuration has an error.", config_errors},
});

// Many programs fork only to run another.
bool has_counts(const EndedWorkers& family) {
    const auto any = [](const Samples& samples) {
        return std::ranges::any_of(samples, [](const auto& each) { return each.second != 0; });
    };
    return any(bytes_carried(family)) || any(closed_connections(family));
}

// A series that took over an ended worker's bytes would count them again in a rate. So this label
// changes with any of the values, and each series is constant for as long as it exists.
std::uint64_t digest(const EndedWorkers& family) {
    std::uint64_t hash = 0xcbf2'9ce4'8422'2325;  // FNV-1a
    for (const Samples& samples : {bytes_carried(family), closed_connections(family)}) {
        for (const auto& [labels, value] : samples) {
            for (const char c : fmt::format("{} {}", labels, value))
                hash = (hash ^ static_cast<unsigned char>(c)) * 0x100'0000'01b3;
        }
    }
    return hash;
}

}  // namespace

std::string survey_metrics(const Survey& survey, const std::vector<EndedWorkers>& families) {
    std::string text;
    for (const Metric& metric : metrics) {
        text +=
            fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", metric.name, metric.help, metric.type);
        const auto print = [&](const std::string& owner, const Samples& samples) {
            for (const auto& [labels, value] : samples)
                text += fmt::format("{}{{{}{}}} {}\n", metric.name, owner, labels, value);
        };
        for (const Process& process : survey) {
            print(
                fmt::format(R"(pid="{}",program="{}")", process.pid, label_value(process.program)),
                metric.of_process(process));
        }
        for (const EndedWorkers& family : families) {
            if (metric.of_family == nullptr || !has_counts(family)) continue;
            print(fmt::format(
                      R"(pid="ended",program="{}",parent="{}",family="{}",digest="{:016x}")",
                      label_value(family.program), family.founder, family.number, digest(family)),
                  metric.of_family(family));
        }
    }
    return text;
}

}  // namespace sdp::tools
