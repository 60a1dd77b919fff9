// Saves a comparison.
#include "tools/sdpperf/save.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <optional>
#include <system_error>

#include "tools/common/text.h"
#include "tools/sdpperf/export.h"
#include "tools/sdpperf/plot.h"
#include "tools/sdpperf/socket.h"

namespace sdp::perf {
namespace {

void write_all(int fd, std::string_view text, const std::string& path) {
    while (!text.empty()) {
        const ssize_t count = ::write(fd, text.data(), text.size());
        if (count < 0) throw_errno("cannot write " + path);
        text.remove_prefix(count);
    }
}

void write_file(const std::string& path, std::string_view text) {
    const Descriptor file{::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    if (file.get() < 0) throw_errno("cannot write " + path);
    write_all(file.get(), text, path);
    fmt::print(stderr, "saved {}\n", tools::printable(path));
}

Descriptor memory_file(std::string_view text) {
    Descriptor file{::memfd_create("sdpperf", MFD_CLOEXEC)};
    if (file.get() < 0) throw_errno("memfd_create");
    write_all(file.get(), text, "to memory");
    ::lseek(file.get(), 0, SEEK_SET);
    return file;
}

std::string contents_of(int fd) {
    std::string text(::lseek(fd, 0, SEEK_END), '\0');
    if (::pread(fd, text.data(), text.size(), 0) != std::ssize(text)) throw_errno("pread");
    return text;
}

// The picture comes by standard output, so that no file name is ever part of a script.
// Empty if gnuplot is not installed.
std::optional<std::string> run_gnuplot(std::string_view script) {
    const Descriptor input = memory_file(script);
    const Descriptor output = memory_file("");
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
    std::string program = "gnuplot";
    std::string default_settings = "-d";
    const std::array<char*, 3> arguments{program.data(), default_settings.data(), nullptr};
    pid_t pid = 0;
    const int error =
        ::posix_spawnp(&pid, program.c_str(), &actions, nullptr, arguments.data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    if (error == ENOENT) return std::nullopt;
    if (error != 0) throw std::system_error{error, std::generic_category(), "starting gnuplot"};
    int status = 0;
    if (::waitpid(pid, &status, 0) != pid || status != 0) {
        throw std::runtime_error{"gnuplot failed to draw the plot"};
    }
    return contents_of(output.get());
}

}  // namespace

void require_writable(const std::string& prefix) {
    const std::filesystem::path path = std::filesystem::absolute(prefix);
    if (!path.has_filename()) {
        throw std::runtime_error{"--save needs the start of a file name, such as results/sweep"};
    }
    const std::string folder = path.parent_path() / "";
    if (::access(folder.c_str(), W_OK | X_OK) != 0) throw_errno("cannot save in " + folder);
}

void save(const Comparison& comparison, const std::string& prefix) {
    write_file(prefix + ".json", json_text(comparison));
    write_file(prefix + ".csv", csv_text(comparison));
    if (const auto picture = run_gnuplot(plot_script(comparison))) {
        write_file(prefix + ".png", *picture);
    } else {
        fmt::print(stderr, "no plot was drawn, because gnuplot is not installed\n");
    }
}

}  // namespace sdp::perf
