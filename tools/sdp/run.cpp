// sdp run: starts a program with the library preloaded.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "config/config.h"
#include "tools/common/library.h"
#include "tools/sdp/commands.h"
#include "tools/sdp/executable.h"
#include "tools/sdp/go_program.h"
#include "tools/sdp/output.h"
#include "tools/sdp/supervise.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

// As env and timeout have them.
constexpr int own_failure_status = 125;
constexpr int cannot_run_status = 126;
constexpr int not_found_status = 127;

struct RunOptions {
    std::vector<std::string> command;
    std::string config_file;
    std::array<std::string, config::setting_count> settings;
    bool summary = false;
};

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

std::string flag_for(const config::Setting& setting) {
    std::string name{setting.name};
    std::ranges::replace(name, '_', '-');
    return "--" + name;
}

void export_settings(const RunOptions& options) {
    for (const config::Setting& setting : config::setting_table) {
        std::string text = options.settings[config::index_of(setting)];
        if (text.empty()) continue;
        if (setting.name == "key_file" && text != "auto") text = fs::absolute(text);
        config::Values values;
        const std::string problem = config::assign(setting, text, values);
        if (!problem.empty()) throw std::runtime_error{flag_for(setting) + ": " + problem};
        ::setenv(setting.variable.data(), text.c_str(), 1);
    }
    // Absolute, because the program's children read the file again, perhaps after a chdir.
    const std::string file =
        options.config_file.empty() ? variable("LIBSDP_CONFIG_FILE") : options.config_file;
    if (!file.empty()) ::setenv("LIBSDP_CONFIG_FILE", fs::absolute(file).c_str(), 1);
}

// AddressSanitizer refuses to start behind a preload. The library tells it not to mind, but a
// program's own default options would replace the library's.
void export_sanitizer_options() {
    constexpr std::string_view ours = "verify_asan_link_order=0";
    const std::string others = variable("ASAN_OPTIONS");
    if (others.find(ours) != std::string::npos) return;
    ::setenv("ASAN_OPTIONS", fmt::format("{}{}{}", ours, others.empty() ? "" : ":", others).c_str(),
             1);
}

// Ours goes last: a sanitizer's runtime insists on being first, and a preload that wraps the socket
// calls, as a proxy does, then reaches ours as if it were libc.
void export_preload(const fs::path& library) {
    std::string entry = library;
    if (entry.find_first_of(":;$") != std::string::npos) {
        throw std::runtime_error{"the loader cannot preload " + entry +
                                 ", because of the ':', ';' or '$' in its path; move it"};
    }
    // A space ends a name in LD_PRELOAD, but not in the search path.
    if (entry.find(' ') != std::string::npos) {
        const std::string folders = variable("LD_LIBRARY_PATH");
        const std::string ours = library.parent_path();
        ::setenv("LD_LIBRARY_PATH", (folders.empty() ? ours : ours + ':' + folders).c_str(), 1);
        entry = library.filename();
    }
    std::vector<std::string> entries;
    const std::string others = variable("LD_PRELOAD");
    for (std::size_t start = 0; start < others.size();) {
        const std::size_t stop = std::min(others.find_first_of(": ", start), others.size());
        const fs::path other = others.substr(start, stop - start);
        if (!other.empty() && other.filename() != library.filename()) entries.push_back(other);
        start = stop + 1;
    }
    entries.push_back(entry);
    ::setenv("LD_PRELOAD", fmt::format("{}", fmt::join(entries, ":")).c_str(), 1);
}

// Returns only if it fails.
int become(std::vector<std::string> command, const fs::path& library, bool reach_go) {
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    const Executable found = inspect_executable(command.front());
    const std::string obstacle = found.go_program.empty()
                                     ? found.obstacle
                                     : become_go_program(found, words.data(), library, reach_go);
    if (!obstacle.empty()) {
        complain(fmt::format("warning: {} {}{}, so its connections stay on TCP", command.front(),
                             found.run_by, obstacle));
    }
    ::execvp(words.front(), words.data());
    const int error = errno;
    complain(fmt::format("cannot run '{}': {}", command.front(), std::strerror(error)));
    return error == ENOENT ? not_found_status : cannot_run_status;
}

int run(const RunOptions& options) {
    export_settings(options);
    const auto config = config::Config::load();
    for (const std::string& error : config.errors()) complain(error);
    if (config.failed()) return own_failure_status;
    const fs::path library = find_library();
    export_preload(library);
    export_sanitizer_options();

    const auto become_program = [&] {
        return become(options.command, library, config.values().go);
    };
    if (!options.summary) return become_program();

    Summary summary;
    const int status = supervise(become_program, summary);
    std::fputs(summary.finish().c_str(), stderr);
    return end_alike(status);
}

}  // namespace

void add_run(Command& sdp) {
    const auto options = std::make_shared<RunOptions>();
    Command command = sdp.subcommand("run", "Run a program with the library preloaded");
    command.option("-c,--config", "FILE", options->config_file, "Use this configuration file")
        .flag("-s,--summary", options->summary, "At exit, print what was offloaded and what not");
    for (const config::Setting& setting : config::setting_table) {
        command.option(flag_for(setting), "VALUE", options->settings[config::index_of(setting)],
                       std::string{setting.accepts});
    }
    command.rest("PROGRAM", options->command, "The program and its arguments")
        .footer(
            "Both ends of a connection must run the library. 'sdp config' explains the settings.")
        .action([options] {
            try {
                return run(*options);
            } catch (const std::runtime_error& error) {
                complain(error.what());
                return own_failure_status;
            }
        });
}

}  // namespace sdp::tools
