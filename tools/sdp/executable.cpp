// Whether a preloaded library can reach into a program at all.
#include "tools/sdp/executable.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

#include "config/words.h"
#include "tools/sdp/fd.h"

namespace sdp::tools {
namespace {

constexpr int max_interpreters = 4;  // the kernel's limit too
constexpr std::size_t max_first_line = 256;
constexpr std::size_t max_section_names = 1 << 16;
constexpr std::size_t max_symbol_names = 1 << 24;

bool is_program(const std::string& path) {
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
           ::access(path.c_str(), X_OK) == 0;
}

std::string search_path(const std::string& program) {
    if (program.find('/') != std::string::npos) return is_program(program) ? program : "";
    const char* variable = std::getenv("PATH");
    std::istringstream folders{variable != nullptr ? variable : "/bin:/usr/bin"};
    for (std::string folder; std::getline(folders, folder, ':');) {
        std::string path = (folder.empty() ? "." : folder) + '/' + program;
        if (is_program(path)) return path;
    }
    return {};
}

// Shorter than asked for where the file ends.
std::string read_bytes(const Fd& file, std::uint64_t offset, std::size_t count) {
    std::string bytes(count, '\0');
    const ssize_t got = ::pread(file.get(), bytes.data(), count, static_cast<off_t>(offset));
    bytes.resize(got > 0 ? static_cast<std::size_t>(got) : 0);
    return bytes;
}

// Zeroes where the file ends.
template <class Header>
Header read_header(const Fd& file, std::uint64_t table, std::size_t index) {
    Header header{};
    const std::string bytes = read_bytes(file, table + index * sizeof header, sizeof header);
    std::memcpy(&header, bytes.data(), bytes.size());
    return header;
}

std::string loader_of(const Fd& file, const Elf64_Ehdr& elf) {
    for (std::size_t index = 0; index < elf.e_phnum; ++index) {
        const auto segment = read_header<Elf64_Phdr>(file, elf.e_phoff, index);
        if (segment.p_type != PT_INTERP) continue;
        return read_bytes(file, segment.p_offset, std::min(segment.p_filesz, max_first_line));
    }
    return {};
}

bool is_go(const Fd& file, const Elf64_Ehdr& elf) {
    const auto table = read_header<Elf64_Shdr>(file, elf.e_shoff, elf.e_shstrndx);
    const std::string names =
        read_bytes(file, table.sh_offset, std::min(table.sh_size, max_section_names));
    return names.find(".go.buildinfo") != std::string::npos ||
           names.find(".note.go.buildid") != std::string::npos;
}

// Whether it defines or needs the symbol by which the library, too, knows that sanitizer.
bool has_thread_sanitizer(const Fd& file, const Elf64_Ehdr& elf) {
    using namespace std::string_view_literals;
    for (std::size_t index = 0; index < elf.e_shnum; ++index) {
        const auto section = read_header<Elf64_Shdr>(file, elf.e_shoff, index);
        if (section.sh_type != SHT_DYNSYM) continue;
        const auto table = read_header<Elf64_Shdr>(file, elf.e_shoff, section.sh_link);
        const std::string names =
            read_bytes(file, table.sh_offset, std::min(table.sh_size, max_symbol_names));
        return names.find("__tsan_init\0"sv) != std::string::npos;
    }
    return false;
}

// The loader ignores LD_PRELOAD whenever exec changes the process's privileges.
std::string privilege_obstacle(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return {};
    if ((status.st_mode & S_ISUID) != 0 && status.st_uid != ::getuid()) return "is setuid";
    if ((status.st_mode & S_ISGID) != 0 && status.st_gid != ::getgid()) return "is setgid";
    const bool has_capabilities = ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
    return has_capabilities && ::getuid() != 0 ? "has file capabilities" : "";
}

std::string elf_obstacle(const Fd& file, const Elf64_Ehdr& elf, bool go) {
    if (elf.e_ident[EI_CLASS] != ELFCLASS64) return "is a 32-bit program";
    const std::string loader = loader_of(file, elf);
    if (loader.empty()) return go ? "" : "is statically linked";
    if (has_thread_sanitizer(file, elf)) return "is built with ThreadSanitizer";
    return loader.find("ld-musl") != std::string::npos ? "uses musl, not glibc" : "";
}

Executable inspect_file(const std::string& program, int interpreters) {
    Executable found;
    found.path = search_path(program);
    if (found.path.empty() || interpreters > max_interpreters) return found;
    const Fd file{::open(found.path.c_str(), O_RDONLY | O_CLOEXEC)};
    const std::string start = read_bytes(file, 0, max_first_line);
    if (start.starts_with("#!")) {
        std::string_view line = std::string_view{start}.substr(2, start.find('\n') - 2);
        std::string interpreter{config::take_word(line)};
        const bool by_env = interpreter.ends_with("/env");
        if (by_env) interpreter = config::take_word(line);
        Executable inner = inspect_file(interpreter, interpreters + 1);
        inner.path = found.path;
        inner.run_by = fmt::format("is run by {}, which {}", interpreter, inner.run_by);
        if (by_env && !std::exchange(inner.go_program, {}).empty())
            inner.obstacle = "is a Go program that env starts, not 'sdp run'";
        return inner;
    }
    found.obstacle = privilege_obstacle(found.path);
    if (!found.obstacle.empty() || !start.starts_with(ELFMAG)) return found;
    const auto elf = read_header<Elf64_Ehdr>(file, 0, 0);
    const bool go = is_go(file, elf);
    found.obstacle = elf_obstacle(file, elf, go);
    if (go && found.obstacle.empty()) found.go_program = found.path;
    found.is_static = loader_of(file, elf).empty();
    return found;
}

}  // namespace

Executable inspect_executable(const std::string& program) { return inspect_file(program, 0); }

}  // namespace sdp::tools
