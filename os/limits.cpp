// Resource limits, control groups, and counting a user's threads.
#include "os/limits.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <climits>

#include "os/numbered_entries.h"

namespace sdp::os {
namespace {

constexpr std::uint64_t plentiful_part = 8;

constinit std::atomic<long> last_descriptor_limit{0};

struct Threads {
    std::uint64_t count = 0;
    long user = -1;
};

// That folder has a link for each thread, besides the usual two.
Threads threads_of(long folder, const char* task_path) {
    struct stat file {};
    if (sys(SYS_newfstatat, folder, task_path, &file, 0) < 0) return {};
    return {.count = file.st_nlink - std::min<nlink_t>(file.st_nlink, 2), .user = file.st_uid};
}

// The kernel does not tell its own count. This stops once it is past `most`.
std::uint64_t count_threads_of(long user, std::uint64_t most) {
    const OpenedFile folder{"/proc"};
    if (!folder) return UINT64_MAX;
    std::uint64_t total = 0;
    each_numbered_entry<4096>(folder.fd(), [&](std::uint64_t /*pid*/, std::string_view name) {
        std::array<char, 32> path{};
        std::string_view{"/task"}.copy(&path[name.copy(path.data(), 20)], 5);
        const Threads threads = threads_of(folder.fd(), path.data());
        if (threads.user == user) total += threads.count;
        return total <= most;
    });
    return total;
}

bool user_has_plenty(std::uint64_t own) {
    const long user = sys(SYS_getuid);
    const std::uint64_t most = soft_limit(RLIMIT_NPROC) / plentiful_part + own;
    struct sysinfo machine {};
    // Root is exempt. The count of all users' threads has only 16 bits, but is quick to get.
    return user == 0 || (sys(SYS_sysinfo, &machine) == 0 && machine.procs <= most) ||
           count_threads_of(user, most) <= most;
}

}  // namespace

std::uint64_t soft_limit(int resource) noexcept {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    sys(SYS_prlimit64, 0, resource, nullptr, &limit);
    return limit.rlim_cur;
}

long descriptor_limit() noexcept {
    const std::uint64_t limit = soft_limit(RLIMIT_NOFILE);
    // The kernel never lifts this one, so the call was refused.
    return last_descriptor_limit = limit > INT_MAX ? 1024 : static_cast<long>(limit);
}

long known_descriptor_limit() noexcept { return last_descriptor_limit; }

bool exceeds_descriptor_limit(std::size_t count) noexcept {
    return count > static_cast<std::size_t>(last_descriptor_limit.load()) &&
           count > static_cast<std::size_t>(descriptor_limit());
}

std::uint64_t memory_limit(ControlGroups::Place place) noexcept {
    struct sysinfo machine {};
    std::uint64_t lowest = sys(SYS_sysinfo, &machine) == 0
                               ? std::uint64_t{machine.totalram} * machine.mem_unit
                               : UINT64_MAX;
    for (ControlGroups groups{"memory", place}; groups.next();) {
        const auto heed = [&](std::string_view file) {
            lowest = std::min(lowest, groups.number_in(file).value_or(lowest));
        };
        heed(groups.is_version_1() ? "memory.limit_in_bytes" : "memory.max");
        if (!groups.is_version_1()) heed("memory.high");
    }
    return lowest;
}

bool threads_are_plentiful(ControlGroups::Place place) noexcept {
    const std::uint64_t own =
        std::max<std::uint64_t>(threads_of(AT_FDCWD, "/proc/self/task").count, 1);
    for (ControlGroups groups{"pids", place}; groups.next();) {
        const std::optional<std::uint64_t> limit = groups.number_in("pids.max");
        if (limit && groups.number_in("pids.current") > *limit / plentiful_part + own) return false;
    }
    return user_has_plenty(own);
}

}  // namespace sdp::os
