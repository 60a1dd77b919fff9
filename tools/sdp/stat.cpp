// sdp stat: the connections of preloaded processes.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <thread>

#include "tools/sdp/commands.h"
#include "tools/sdp/output.h"
#include "tools/sdp/peers.h"
#include "tools/sdp/stat_formats.h"

namespace sdp::tools {
namespace {

constexpr double single_interval_seconds = 0.2;
constexpr double watch_interval_seconds = 1;

struct StatOptions {
    Filter filter;
    bool watch = false, json = false, prometheus = false, reasons = false;
    double interval_seconds = 0;
};

Survey next_survey(const Survey& earlier, const StatOptions& options) {
    const double usual = options.watch ? watch_interval_seconds : single_interval_seconds;
    const double seconds = options.interval_seconds > 0 ? options.interval_seconds : usual;
    std::this_thread::sleep_for(std::chrono::duration<double>{seconds});
    Survey survey = take_survey(options.filter);
    add_rates(survey, earlier);
    return survey;
}

[[noreturn]] void watch(Survey survey, const StatOptions& options) {
    const bool terminal = ::isatty(STDOUT_FILENO) != 0;
    for (;; survey = next_survey(survey, options)) {
        add_peers(survey, options.filter);
        if (options.json) {
            fmt::print("{}", survey_json(survey, true));
        } else {
            fmt::print("{}{}\n", terminal ? "\x1b[H\x1b[2J" : "", survey_table(survey));
        }
        flush_output();
    }
}

std::string report(const StatOptions& options) {
    if (options.reasons) return options.json ? reasons_json() : reasons_table();
    if (options.prometheus) {
        // Before the survey, so that a worker that starts in between is not taken for an ended one.
        const Families families = find_families(options.filter);
        const Survey survey = take_survey(options.filter);
        return survey_metrics(survey, ended_workers(families, survey, options.filter));
    }
    Survey survey = take_survey(options.filter);
    if (options.watch) watch(std::move(survey), options);
    const auto is_connected = [](const Process& process) { return !process.connections.empty(); };
    if (std::ranges::any_of(survey, is_connected)) survey = next_survey(survey, options);
    add_peers(survey, options.filter);
    return options.json ? survey_json(survey, false) : survey_table(survey);
}

}  // namespace

void add_stat(Command& sdp) {
    const auto options = std::make_shared<StatOptions>();
    Filter& filter = options->filter;
    sdp.subcommand("stat", "List the connections of preloaded processes")
        .option("--pid", "PID", filter.pids, 1, INT_MAX, "Only this process")
        .option("--program", "NAME", filter.programs, "Only this program; wildcards work")
        .option("-p,--port", "PORT", filter.ports, 1, 65535, "Only this port, at either end")
        .flag("-w,--watch", options->watch, "Repeat until interrupted")
        .option("-i,--interval", "SECONDS", options->interval_seconds, 0.01, 3600,
                "Measure rates over this time (0.2; with --watch, 1)")
        .flag("--json", options->json, "Print JSON; with --watch, one line each time")
        .flag("--prometheus", options->prometheus, "Print metrics for Prometheus")
        .flag("--reasons", options->reasons, "Explain every reason code")
        .exclusive("--prometheus", "--json")
        .exclusive("--prometheus", "--watch")
        .exclusive("--prometheus", "--reasons")
        .exclusive("--reasons", "--watch")
        .footer("Each filter may be repeated.")
        .action([options] {
            fmt::print("{}", report(*options));
            return EXIT_SUCCESS;
        });
}

}  // namespace sdp::tools
