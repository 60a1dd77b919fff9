// sdp doctor: checks what offloading needs, and then tries it.
#include "tools/sdp/doctor.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "tools/common/text.h"
#include "tools/sdp/commands.h"
#include "tools/sdp/json.h"
#include "tools/sdp/output.h"

namespace sdp::tools {
namespace {

constexpr std::array<std::string_view, 4> verdict_names{"ok", "note", "warning", "failure"};
constexpr std::size_t text_column = 24;

struct DoctorOptions {
    std::string peer;
    int port = 0;
    bool json = false;
};

std::string_view name_of(Verdict verdict) {
    return verdict_names[static_cast<std::size_t>(verdict)];
}

void print(const Finding& finding) {
    fmt::print("{:9}{:15}{}\n", name_of(finding.verdict), finding.subject,
               wrapped(printable(finding.text), text_column));
    if (!finding.remedy.empty()) {
        fmt::print("{:>{}}{}\n", "-> ", text_column,
                   wrapped(printable(finding.remedy), text_column));
    }
    flush_output();
}

void print_json(const Findings& findings, bool healthy) {
    Json json;
    json["healthy"] = healthy;
    for (const Finding& finding : findings) {
        json["findings"].push_back({{"subject", finding.subject},
                                    {"verdict", name_of(finding.verdict)},
                                    {"text", finding.text},
                                    {"remedy", finding.remedy}});
    }
    fmt::print("{}", json_text(json));
}

int examine(const DoctorOptions& options) {
    if (options.port != 0 && options.peer.empty()) throw std::runtime_error{"--port needs --peer"};
    Findings findings;
    const auto report = [&](const Findings& more) {
        if (!options.json) std::ranges::for_each(more, print);
        findings.insert(findings.end(), more.begin(), more.end());
    };
    const auto config = config::Config::load();
    const config::Settings& settings = config.values().connection;
    // A peer may turn out to be on this host, so only the trial can fail for want of RDMA.
    const bool rdma_wanted = !options.peer.empty() || settings.fabric == config::Fabric::verbs;

    report({check_library(), check_config(config), check_shared_memory(),
            check_process_copies(settings), check_meeting_dir(config.values().meeting_dir)});
    report(check_rdma(config, rdma_wanted ? Verdict::warning : Verdict::note));
    report(try_connection(settings, options.peer, options.port));

    const bool healthy = std::ranges::count(findings, Verdict::failure, &Finding::verdict) == 0;
    if (options.json) print_json(findings, healthy);
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

void add_doctor(Command& sdp) {
    const auto options = std::make_shared<DoctorOptions>();
    sdp.subcommand("doctor", "Check this host, and offload a real connection")
        .option("-H,--peer", "HOST", options->peer, "Connect to 'sdpperf server' on this host")
        .option("-p,--port", "PORT", options->port, 1, 65535, "That server's port")
        .flag("--json", options->json, "Print JSON")
        .footer("Run it as the user, and in the container, that your program will run in.")
        .action([options] { return examine(*options); });
}

}  // namespace sdp::tools
