// The doctor's check of the directory through which containers meet.
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>

#include <cstring>
#include <random>

#include "tools/sdp/doctor.h"
#include "tools/sdp/fd.h"

namespace sdp::tools {
namespace {

// Does what a server and its client would. Returns the errno.
int try_meeting_in(int folder) {
    // With the library's prefix, so that it is swept up if we are killed.
    const std::string name = fmt::format("libsdp-doctor-{:x}", std::random_device{}());
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    fmt::format_to_n(address.sun_path, sizeof address.sun_path - 1, "/proc/thread-self/fd/{}/{}",
                     folder, name);
    const auto* place = reinterpret_cast<const sockaddr*>(&address);
    const Fd listener{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    const Fd caller{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    if (!listener || !caller || ::bind(listener.get(), place, sizeof address) != 0) return errno;
    const bool met =
        ::listen(listener.get(), 1) == 0 && ::connect(caller.get(), place, sizeof address) == 0;
    const int error = met ? 0 : errno;
    ::unlinkat(folder, name.c_str(), 0);
    return error;
}

std::string remedy_for_directory(int error) {
    switch (error) {
        case ENOENT:
        case ENOTDIR:
            return "Make the directory, and mount it into each container. /proc is needed too.";
        case EROFS:
            return "Mount it writable.";
        case ENOSPC:
        case EDQUOT:
            return "Remove files from its file system, or give that more inodes.";
        default:
            return "Let this user write to it, and keep it on a file system that holds sockets.";
    }
}

std::string writers_of(const struct stat& folder) {
    if ((folder.st_mode & S_IWOTH) != 0) return "everybody who can reach it";
    const std::string owner = fmt::format("user {}", folder.st_uid);
    return (folder.st_mode & S_IWGRP) != 0 ? fmt::format("{} and group {}", owner, folder.st_gid)
                                           : owner;
}

}  // namespace

Finding check_meeting_dir(const std::string& path) {
    const std::string subject = "meeting_dir";
    if (path.empty())
        return {subject, Verdict::ok, "none; ends in different network namespaces do not meet"};
    const Fd folder{::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
    if (const int error = folder ? try_meeting_in(folder.get()) : errno; error != 0) {
        return {subject, Verdict::failure,
                fmt::format("cannot meet in {}: {}", path, std::strerror(error)),
                remedy_for_directory(error)};
    }
    if (timestamps_are_off()) {
        return {subject, Verdict::failure, "TCP timestamps are off, and the ends meet by them",
                "Set the sysctl net.ipv4.tcp_timestamps to 1 in each network namespace."};
    }
    struct stat file {};
    struct statfs system {};
    ::fstat(folder.get(), &file);
    ::fstatfs(folder.get(), &system);
    const std::string text = fmt::format("{} works, and trusts {}", path, writers_of(file));
    if (system.f_type == TMPFS_MAGIC) return {subject, Verdict::ok, text};
    return {subject, Verdict::note, text + "; it is not in memory",
            "Put it on a tmpfs, where a meeting never waits for a disk."};
}

}  // namespace sdp::tools
