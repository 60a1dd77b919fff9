// Measures where zero copy overtakes BCopy.
#include "tools/sdp/tune_sweep.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "tools/common/library.h"

namespace sdp::tools {
namespace {

// A tie goes to BCopy, whose send does not wait for the peer.
constexpr double required_gain = 1.05;

std::string output_of(std::vector<std::string> command) {
    std::vector<char*> arguments(command.size() + 1);
    for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw std::system_error{errno, std::generic_category(), "pipe"};
    }
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t pid = 0;
    const int error =
        ::posix_spawn(&pid, arguments[0], &actions, nullptr, arguments.data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);

    std::string output;
    std::array<char, 4096> piece{};
    for (ssize_t count = 0; (count = ::read(ends[0], piece.data(), piece.size())) > 0;) {
        output.append(piece.data(), count);
    }
    ::close(ends[0]);
    if (error != 0) {
        throw std::system_error{error, std::generic_category(), "cannot start " + command[0]};
    }
    int status = 0;
    if (::waitpid(pid, &status, 0) != pid || status != 0) {
        throw std::runtime_error{"the measurement failed, so nothing was changed"};
    }
    return output;
}

Curve curve_of(const nlohmann::json& results, std::string_view mode) {
    Curve curve;
    for (const auto& result : results) {
        const auto& spec = result.at("spec");
        if (spec.at("client_mode").get<std::string>() != mode) continue;
        SweepPoint& point = curve.emplace_back();
        spec.at("send_bytes").get_to(point.size);
        result.at("bytes_per_second").get_to(point.bytes_per_second);
        if (const auto& fallback = result.at("fallback"); !fallback.is_null()) {
            point.fallback = fmt::format("{}: {}", fallback.at("reason").get<std::string>(),
                                         fallback.at("remedy").get<std::string>());
        }
    }
    return curve;
}

}  // namespace

Curves sweep_modes(const std::vector<std::string>& options) {
    std::vector<std::string> command{program_directory() / "sdpperf", "compare", "--json",
                                     "--tests=TCP_STREAM", "--modes=bcopy,srcavail,sinkavail"};
    command.insert(command.end(), options.begin(), options.end());
    const auto results = nlohmann::json::parse(output_of(command)).at("results");
    return {curve_of(results, "bcopy"), curve_of(results, "srcavail"),
            curve_of(results, "sinkavail")};
}

// A threshold commits every larger size too, so this takes the one with the best product of gains
// from there up. One noisy point then cannot move it far.
std::optional<std::size_t> crossover(const Curve& bcopy, const Curve& zero_copy) {
    std::optional<std::size_t> best;
    double best_score = 0;
    double score = 0;
    for (std::size_t i = zero_copy.size(); i-- > 0;) {
        if (!zero_copy[i].fallback.empty() || !bcopy.at(i).fallback.empty()) continue;
        score +=
            std::log(zero_copy[i].bytes_per_second / bcopy[i].bytes_per_second / required_gain);
        if (score <= best_score) continue;
        best_score = score;
        best = zero_copy[i].size;
    }
    return best;
}

}  // namespace sdp::tools
