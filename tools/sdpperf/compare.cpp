// Runs a sweep.
#include "tools/sdpperf/compare.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

#include "config/words.h"

namespace sdp::perf {
namespace {

// A terminal gets one line that is rewritten; a log gets a line for each row.
class Progress {
public:
    explicit Progress(std::size_t total) : total_{total} {}
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() {
        if (on_terminal_) std::fputs(erase_line, stderr);
    }

    void starting(const std::string& row, Mode mode) {
        ++started_;
        if (on_terminal_) {
            fmt::print(stderr, "{}[{}/{}] {} {}", erase_line, started_, total_, row, name(mode));
        } else if (row != row_) {
            fmt::print(stderr, "[{}/{}] {}\n", started_, total_, row);
        }
        row_ = row;
    }

private:
    static constexpr const char* erase_line = "\r\033[K";
    const bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
    const std::size_t total_;
    std::size_t started_ = 0;
    std::string row_;
};

std::vector<Spec> specs_of(const Sweep& sweep) {
    std::vector<Spec> specs;
    for (const Test test : sweep.tests) {
        for (const std::size_t size : sweep.sizes) {
            for (const Mode mode : sweep.modes) {
                Spec& spec = specs.emplace_back(sweep.base);
                spec.test = test;
                spec.send_bytes = spec.receive_bytes = size;
                spec.client_mode = spec.server_mode = mode;
                validate(spec);
            }
        }
    }
    return specs;
}

}  // namespace

Comparison compare(const Sweep& sweep, const Server& server) {
    if (sweep.sizes.size() > max_sizes) {
        throw std::runtime_error{fmt::format("a sweep takes at most {} sizes", max_sizes)};
    }
    const std::vector<Spec> specs = specs_of(sweep);
    std::vector<std::vector<Result>> runs(specs.size());
    Progress progress{specs.size() * sweep.rounds};
    // Rounds are outermost, so that a disturbance spoils one round of a cell and not all of them.
    for (std::size_t round = 0; round < sweep.rounds; ++round) {
        for (std::size_t cell = 0; cell < specs.size(); ++cell) {
            const Spec& spec = specs[cell];
            const auto row =
                fmt::format("{} {}", name(spec.test), config::show_size(spec.send_bytes));
            progress.starting(row, spec.client_mode);
            try {
                runs[cell].push_back(measure(spec, server));
            } catch (const std::runtime_error& error) {
                throw std::runtime_error{
                    fmt::format("{} in mode {}: {}", row, name(spec.client_mode), error.what())};
            }
        }
    }

    Comparison rows(specs.size() / sweep.modes.size());
    for (std::size_t cell = 0; cell < specs.size(); ++cell) {
        std::ranges::sort(runs[cell], {}, &Result::messages_per_second);
        rows[cell / sweep.modes.size()].push_back(runs[cell][(sweep.rounds - 1) / 2]);
    }
    return rows;
}

}  // namespace sdp::perf
