// Starts a worker with the environment that selects its mode.
#include "tools/sdpperf/worker_process.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <thread>
#include <vector>

#include "tools/common/library.h"

namespace sdp::perf {
namespace {

using Environment = std::map<std::string, std::string>;

constexpr std::chrono::milliseconds exit_grace{500};

Environment own_environment() {
    Environment variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        const std::size_t equals = text.find('=');
        if (equals == std::string_view::npos) continue;
        variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
    return variables;
}

// Takes libsdp out of an LD_PRELOAD list, and returns its entry if there was one.
std::string remove_libsdp(std::string& preloads) {
    std::string libsdp;
    std::vector<std::string> others;
    for (std::size_t start = 0; start < preloads.size();) {
        const std::size_t stop = std::min(preloads.find_first_of(": ", start), preloads.size());
        const std::filesystem::path entry = preloads.substr(start, stop - start);
        if (entry.filename().string().starts_with("libsdp.so")) {
            libsdp = entry;
        } else if (!entry.empty()) {
            others.push_back(entry);
        }
        start = stop + 1;
    }
    preloads = fmt::format("{}", fmt::join(others, ":"));
    return libsdp;
}

Environment environment_for(Mode mode) {
    Environment variables = own_environment();
    // Under Yama there is no zero copy unless each worker admits the other.
    variables.try_emplace("LIBSDP_ALLOW_PTRACE", "yes");
    if (mode == Mode::inherit) return variables;

    std::string& preloads = variables["LD_PRELOAD"];
    const std::string preloaded = remove_libsdp(preloads);
    if (mode == Mode::tcp) return variables;

    if (!preloads.empty()) preloads += ':';
    preloads += preloaded.empty() ? tools::find_library().string() : preloaded;
    variables["LIBSDP_MODE"] = name(mode);
    // `auto` keeps the default, so that it measures what a program gets.
    if (mode != Mode::automatic) variables.try_emplace("LIBSDP_OFFLOAD_AFTER", "0");
    return variables;
}

pid_t spawn_worker(const Environment& variables, int control) {
    std::vector<std::string> entries;
    for (const auto& [variable, value] : variables) {
        entries.push_back(fmt::format("{}={}", variable, value));
    }
    std::vector<char*> environment(entries.size() + 1);
    for (std::size_t i = 0; i < entries.size(); ++i) environment[i] = entries[i].data();
    std::string program = std::filesystem::read_symlink("/proc/self/exe");
    std::string command = "worker";
    const std::array<char*, 3> arguments{program.data(), command.data(), nullptr};

    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, control, STDIN_FILENO);
    pid_t pid = 0;
    const int error = ::posix_spawn(&pid, program.c_str(), &actions, nullptr, arguments.data(),
                                    environment.data());
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error{error, std::generic_category(), "starting " + program};
    return pid;
}

}  // namespace

WorkerProcess::WorkerProcess(const Order& order) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw_errno("socketpair");
    }
    control_.emplace(Descriptor{ends[0]}, "the worker");
    const Descriptor theirs{ends[1]};
    control_->send(encode(order));
    pid_ = spawn_worker(environment_for(order.spec.mode(order.role)), theirs.get());
}

WorkerProcess::~WorkerProcess() {
    give_time_to_exit();
    if (status_) return;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
}

std::string WorkerProcess::receive(double timeout_seconds, const LineChannel* onlooker) {
    try {
        return control_->receive(timeout_seconds, onlooker);
    } catch (const std::runtime_error&) {
        give_time_to_exit();
        if (!status_ || !WIFSIGNALED(*status_)) throw;
        throw std::runtime_error{
            fmt::format("the worker was ended by a signal: {}", ::strsignal(WTERMSIG(*status_)))};
    }
}

void WorkerProcess::give_time_to_exit() {
    const auto deadline = std::chrono::steady_clock::now() + exit_grace;
    while (!status_ && std::chrono::steady_clock::now() < deadline) {
        int status = 0;
        if (::waitpid(pid_, &status, WNOHANG) != 0) {
            status_ = status;
        } else {
            std::this_thread::sleep_for(std::chrono::milliseconds{1});
        }
    }
}

}  // namespace sdp::perf
