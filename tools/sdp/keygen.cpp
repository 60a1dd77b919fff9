// sdp keygen: makes the key by which two hosts recognise each other.
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/random.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include "config/config.h"
#include "sdp/meeting/verbs_key.h"
#include "tools/sdp/commands.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

struct Options {
    std::string file;
    bool force = false;
};

fs::path default_path() {
    const config::Config config = config::Config::load();
    if (config.failed()) throw std::runtime_error{config.error_text()};
    if (!config.values().key_file.empty() || config.user_directory().empty()) {
        return config.key_file();
    }
    return fs::path{config.user_directory()} / "libsdp.key";
}

std::string random_key() {
    SharedKey key{};
    if (::getentropy(key.data(), key.size()) != 0) {
        throw std::runtime_error{fmt::format("no random bytes: {}", std::strerror(errno))};
    }
    return fmt::format("{:02x}\n", fmt::join(key, ""));
}

// The file appears whole or not at all, and is never readable by others. Returns an errno.
int write_key(const fs::path& path, bool replace) {
    const std::string text = random_key();
    std::string draft = path.string() + ".XXXXXX";
    const int fd = ::mkstemp(draft.data());
    if (fd < 0) return errno;
    errno = ENOSPC;  // for a short write
    const bool placed =
        ::write(fd, text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
        ::fsync(fd) == 0 && (replace ? ::rename : ::link)(draft.c_str(), path.c_str()) == 0;
    const int error = placed ? 0 : errno;
    ::close(fd);
    ::unlink(draft.c_str());
    return error;
}

int keygen(const Options& options) {
    const fs::path path = options.file.empty() ? default_path() : fs::path{options.file};
    std::error_code ignored;
    if (options.file.empty()) fs::create_directories(path.parent_path(), ignored);
    if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
        throw std::runtime_error{fmt::format("{} is not an ordinary file", path.string())};
    }
    const int error = write_key(path, options.force);
    if (error == EEXIST) {
        throw std::runtime_error{
            fmt::format("{} exists already; --force replaces it", path.string())};
    }
    if (error != 0) {
        throw std::runtime_error{
            fmt::format("cannot write {}: {}", path.string(), std::strerror(error))};
    }
    fmt::print("Wrote {}. Copy it to the other hosts, keeping its mode (scp -p).\n", path.string());
    return EXIT_SUCCESS;
}

}  // namespace

void add_keygen(Command& sdp) {
    const auto options = std::make_shared<Options>();
    sdp.subcommand("keygen", "Make the key that hosts share for RDMA")
        .option("FILE", "PATH", options->file,
                "Where to write it. By default key_file, or else ~/.config/libsdp.key")
        .flag("-f,--force", options->force, "Replace an existing key")
        .action([options] { return keygen(*options); });
}

}  // namespace sdp::tools
