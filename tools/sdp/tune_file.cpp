// Changes settings in a configuration file.
#include "tools/sdp/tune_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "config/config.h"
#include "config/file.h"
#include "config/words.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

constexpr auto npos = std::string_view::npos;
constexpr int max_links = 40;

[[noreturn]] void cannot_write(const fs::path& path) {
    throw std::system_error{errno, std::generic_category(), "cannot write " + path.string()};
}

// The line end that comes first in `text`: LF, CRLF or CR, as the parser takes them.
std::string_view first_line_end(std::string_view text) {
    const std::size_t at = text.find_first_of("\r\n");
    if (at == npos || text[at] == '\n') return "\n";
    return text.substr(at).starts_with("\r\n") ? "\r\n" : "\r";
}

std::string_view value_on_line(std::string_view text, int line) {
    for (; line > 1; --line) {
        text.remove_prefix(text.find_first_of("\r\n") + first_line_end(text).size());
    }
    text = text.substr(0, text.find_first_of("#\r\n"));
    config::take_word(text);
    config::take_word(text, '=');
    if (text.starts_with('=')) text.remove_prefix(1);
    return config::trim(text);
}

// Unlike fs::canonical, it follows a link whose target does not exist yet.
fs::path behind_links(const fs::path& start) {
    fs::path path = fs::absolute(start);
    for (int links = 0; fs::is_symlink(path); ++links) {
        errno = ELOOP;
        if (links == max_links) cannot_write(start);
        path = path.parent_path() / fs::read_symlink(path);
    }
    return path;
}

bool copy_ownership(const fs::path& original, int fd) {
    struct stat status {};
    if (::stat(original.c_str(), &status) == 0) {
        return ::fchown(fd, status.st_uid, status.st_gid) == 0 &&
               ::fchmod(fd, status.st_mode & ALLPERMS) == 0;
    }
    const mode_t mask = ::umask(0);
    ::umask(mask);
    return ::fchmod(fd, DEFFILEMODE & ~mask) == 0;
}

bool write_all(int fd, std::string_view text) {
    while (!text.empty()) {
        const ssize_t count = ::write(fd, text.data(), text.size());
        if (count < 0) return false;
        text.remove_prefix(count);
    }
    return true;
}

}  // namespace

std::string read_config_text(const fs::path& path) {
    const config::FileContents file = config::read_file(path.c_str());
    if (file.absent) return "";
    if (file.problem != nullptr) throw std::runtime_error{path.string() + ": " + file.problem};
    const auto parsed = config::Config::from_text(file.text, path.string());
    if (parsed.failed()) throw std::runtime_error{parsed.error_text()};
    return file.text;
}

std::string with_setting(std::string text, const config::Setting& setting, std::string_view value) {
    if (const int line = config::parse_file(text).set_on_line.at(config::index_of(setting))) {
        const std::string_view old = value_on_line(text, line);
        text.replace(old.data() - text.data(), old.size(), value);
    } else {
        const std::string_view line_end = first_line_end(text);
        if (!text.empty() && !text.ends_with('\n') && !text.ends_with('\r')) text += line_end;
        text += fmt::format("set {} {}{}", setting.name, value, line_end);
    }
    if (text.size() > config::max_file_bytes) {
        throw std::runtime_error{"the thresholds would take the file over the limit of 1 MiB"};
    }
    return text;
}

void require_replaceable(const fs::path& path) {
    const fs::path file = behind_links(path);
    if (!file.has_filename() || (fs::exists(file) && !fs::is_regular_file(file))) {
        throw std::runtime_error{path.string() + " is not a regular file; name one with --file"};
    }
    fs::path folder = file.parent_path();
    while (!fs::exists(folder)) folder = folder.parent_path();
    if ((fs::exists(file) && ::access(file.c_str(), W_OK) != 0) ||
        ::access((folder / "").c_str(), W_OK | X_OK) != 0) {
        throw std::runtime_error{fmt::format("cannot write {}: {}. Name another file with --file",
                                             path.string(),
                                             std::generic_category().message(errno))};
    }
}

void replace_file(const fs::path& path, std::string_view text) {
    const fs::path file = behind_links(path);
    fs::create_directories(file.parent_path());
    std::string draft = file.parent_path() / ".libsdp-tune-XXXXXX";
    const int fd = ::mkostemp(draft.data(), O_CLOEXEC);
    if (fd < 0) cannot_write(path);
    const bool replaced = write_all(fd, text) && copy_ownership(file, fd) && ::fsync(fd) == 0 &&
                          ::rename(draft.c_str(), file.c_str()) == 0;
    const int error = errno;
    ::close(fd);
    if (replaced) return;
    ::unlink(draft.c_str());
    errno = error;
    cannot_write(path);
}

}  // namespace sdp::tools
