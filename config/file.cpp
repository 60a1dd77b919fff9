// Reading a configuration file without libc's interposed calls, and without ever blocking on it.
#include "config/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <clocale>
#include <cstring>

#include "os/syscall.h"

namespace sdp::config {
namespace {

using os::sys;

// Unlike strerror, it loads no translations.
const char* error_text(long negative_errno) {
#if __GLIBC_PREREQ(2, 32)
    const char* text = strerrordesc_np(static_cast<int>(-negative_errno));
#else
    // glibc has the "C" locale ready, and allocates nothing for it.
    const char* text =
        strerror_l(static_cast<int>(-negative_errno), newlocale(LC_ALL_MASK, "C", nullptr));
#endif
    return text != nullptr ? text : "Unknown error";
}

const char* read_all(long fd, std::string& text) {
    struct stat status {};
    if (const long result = sys(SYS_fstat, fd, &status); result < 0) return error_text(result);
    if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)) return nullptr;  // /dev/null
    if (S_ISDIR(status.st_mode)) return error_text(-EISDIR);
    // Each preloaded process reads the file anew, and a pipe would serve only the first.
    if (!S_ISREG(status.st_mode)) return "not a regular file";

    std::size_t used = 0;
    text.resize(std::min(static_cast<std::size_t>(status.st_size), max_file_bytes) + 1);
    while (used <= max_file_bytes) {
        if (used == text.size()) text.resize(2 * used);
        const long count = sys(SYS_read, fd, &text[used], text.size() - used);
        if (count == -EINTR) continue;
        if (count < 0) return error_text(count);
        if (count == 0) {
            text.resize(used);
            return nullptr;
        }
        used += static_cast<std::size_t>(count);
    }
    return "the file is larger than the limit of 1 MiB";
}

}  // namespace

bool file_exists(const char* path) noexcept {
    struct stat status {};
    return sys(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0;
}

FileContents read_file(const char* path) {
    FileContents file;
    const long fd = sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0) {
        // A service that dropped root often keeps a HOME that it may not even search.
        file.absent = fd == -ENOENT || fd == -ENOTDIR || !file_exists(path);
        file.problem = error_text(fd);
        return file;
    }
    file.problem = read_all(fd, file.text);
    sys(SYS_close, fd);
    return file;
}

}  // namespace sdp::config
