// The doctor's trial: a real connection between two sdpperf processes.
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "sdp/stats/reason.h"
#include "tools/common/library.h"
#include "tools/sdp/doctor.h"
#include "tools/sdp/fd.h"
#include "tools/sdp/json.h"
#include "tools/sdp/output.h"

namespace sdp::tools {
namespace {

// sdpperf has its own deadlines. Throws what it printed if it fails.
Json run_sdpperf(std::vector<std::string> words) {
    words.insert(words.begin(), {program_directory() / "sdpperf", "--json"});
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    const Fd output{checked(::memfd_create("output", MFD_CLOEXEC), "memfd_create")};
    const Fd errors{checked(::memfd_create("errors", MFD_CLOEXEC), "memfd_create")};

    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
    pid_t child = 0;
    const int error =
        ::posix_spawn(&child, arguments.front(), &actions, nullptr, arguments.data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error{error, std::generic_category(), words.front()};
    int status = 0;
    checked(::waitpid(child, &status, 0), "waitpid");

    std::ifstream printed{fmt::format("/proc/self/fd/{}", (status == 0 ? output : errors).get())};
    if (status == 0) return Json::parse(printed);
    std::string cause;
    std::getline(printed, cause);
    throw std::runtime_error{cause.empty() ? "sdpperf ended without a word" : cause};
}

std::optional<ReasonText> zero_copy_obstacle(const Json& result) {
    for (const char* end : {"client", "server"}) {
        const std::string code = result.at(end).at("library").at("zero_copy_reason");
        const auto* found = std::ranges::find(reason_texts, code, &ReasonText::code);
        if (found != reason_texts.end() && !found->advice.empty()) return *found;
    }
    return std::nullopt;
}

Findings judge(const Json& result) {
    if (const Json& fallback = result.at("fallback"); !fallback.is_null()) {
        return {{"connection", Verdict::failure,
                 fmt::format("stayed on TCP ({})", fallback.at("reason").get<std::string>()),
                 fallback.at("remedy")}};
    }
    Findings findings{
        {"connection", Verdict::ok,
         fmt::format("offloaded to {}; {} messages came back intact",
                     result.at("client").at("library").at("fabric").get<std::string>(),
                     result.at("messages").get<std::uint64_t>())}};
    if (const auto obstacle = zero_copy_obstacle(result)) {
        findings.push_back({"connection", Verdict::warning,
                            fmt::format("no zero copy ({})", obstacle->code),
                            std::string{obstacle->advice}});
    }
    return findings;
}

}  // namespace

Findings try_connection(const config::Settings& settings, const std::string& host, int port) {
    // Left alone, sdpperf would admit its peer, and so do better than the user's own programs.
    ::setenv("LIBSDP_ALLOW_PTRACE", settings.allow_ptrace ? "yes" : "no", 1);
    ::setenv("LIBSDP_OFFLOAD_AFTER", "0", 1);
    std::vector<std::string> words{"--test=TCP_RR", "--mode=auto",  "--verify",
                                   "--length=0.3",  "--warmup=0.5", "--request-size=256K,64"};
    if (!host.empty()) words.push_back("--host=" + host);
    if (port != 0) words.push_back(fmt::format("--port={}", port));
    try {
        return judge(run_sdpperf(std::move(words)));
    } catch (const std::exception& error) {
        return {{"connection", Verdict::failure, error.what(),
                 host.empty() ? "Mend what failed above, and check that loopback is up."
                              : "Start 'sdpperf server --bind ADDRESS' there, and open its port."}};
    }
}

}  // namespace sdp::tools
