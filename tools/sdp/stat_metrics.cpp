// `sdp stat` in Prometheus's text format. Series are by process: by connection they would be
// endless.
#include <fmt/core.h>

#include <map>

#include "tools/common/text.h"
#include "tools/sdp/stat_formats.h"

namespace sdp::tools {
namespace {

// By the labels that follow the process's own.
using Samples = std::map<std::string, std::uint64_t>;

struct Metric {
    std::string_view name, type, help;
    Samples (*samples)(const Process& process);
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

Samples closed_connections(const Process& process) {
    Samples samples{{R"(,outcome="offloaded")", process.closed.offloaded}};
    for (std::size_t number = 0; number < process.closed.by_reason.size(); ++number) {
        const std::uint64_t count = process.closed.by_reason[number];
        const std::string_view code = describe(static_cast<Reason>(number)).code;
        if (count != 0) samples[fmt::format(R"(,outcome="{}")", code)] += count;
    }
    return samples;
}

Samples bytes_carried(const Process& process) {
    Samples samples;
    for (const auto& [name, bytes] : carriers) {
        samples[fmt::format(R"(,direction="sent",mode="{}")", name)] = process.sent.*bytes;
        samples[fmt::format(R"(,direction="received",mode="{}")", name)] = process.received.*bytes;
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
     "Closed connections: offloaded, or by why they never were.", closed_connections},
    {"sdp_bytes_total", "counter", "Bytes by direction and mode.", bytes_carried},
    {"sdp_config_error", "gauge", "1 if the process's configuration has an error.", config_errors},
});

}  // namespace

std::string survey_metrics(const Survey& survey) {
    std::string text;
    for (const Metric& metric : metrics) {
        text +=
            fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", metric.name, metric.help, metric.type);
        for (const Process& process : survey) {
            const std::string program = label_value(process.program);
            for (const auto& [labels, value] : metric.samples(process)) {
                text += fmt::format("{}{{pid=\"{}\",program=\"{}\"{}}} {}\n", metric.name,
                                    process.pid, program, labels, value);
            }
        }
    }
    return text;
}

}  // namespace sdp::tools
