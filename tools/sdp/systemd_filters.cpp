// Lists that allow or deny, as systemd.exec(5) merges them.
#include "tools/sdp/systemd_filters.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>

#include "config/words.h"

namespace sdp::tools {
namespace {

// Those that the library makes of its own accord, and those of libc's that start its thread.
// test/tools/test_systemd.py holds this against the sources.
constexpr std::string_view librarys_calls =
    "accept4 bind capget clock_gettime clone clone3 close connect dup3 epoll_create1 epoll_ctl "
    "epoll_pwait epoll_pwait2 faccessat fchmodat fcntl fgetxattr fstat fstatfs ftruncate futex "
    "getdents64 geteuid getpeername getpid getrandom getrusage getsockname getsockopt gettid "
    "getuid ioctl listen lseek madvise memfd_create mkdirat mmap mprotect mremap munlock munmap "
    "nanosleep newfstatat openat pidfd_open pipe2 ppoll prctl pread64 preadv2 prlimit64 "
    "process_vm_readv process_vm_writev read readlinkat recvfrom recvmmsg recvmsg rt_sigaction "
    "rt_sigpending rt_sigprocmask rt_sigtimedwait rt_tgsigqueueinfo sched_getaffinity "
    "sched_getscheduler sched_yield sendmsg sendto setsockopt shutdown sigaltstack socket sysinfo "
    "tee tgkill timerfd_create timerfd_settime uname unlinkat vmsplice write";

using CallGroups = std::map<std::string, std::vector<std::string>>;

CallGroups call_groups() {
    // NOLINTNEXTLINE(cert-env33-c): a fixed command
    std::FILE* pipe = ::popen("SYSTEMD_COLORS=0 systemd-analyze syscall-filter 2>/dev/null", "r");
    CallGroups groups;
    if (pipe != nullptr) {
        std::array<char, 512> line{};
        for (std::string group; std::fgets(line.data(), line.size(), pipe) != nullptr;) {
            const std::string_view text = line.data();
            const std::string word{config::trim(text.substr(0, text.find_first_of("#\n")))};
            if (text.starts_with('@') || text.starts_with('#')) {
                group = word;
            } else if (!word.empty()) {
                groups[group].push_back(word);
            }
        }
        ::pclose(pipe);
    }
    if (groups.contains("@default")) return groups;
    throw std::runtime_error{
        "the unit has a SystemCallFilter, and 'systemd-analyze syscall-filter', which says what "
        "that allows, cannot be run"};
}

bool entry_covers(const CallGroups& groups, const std::string& entry, const std::string& name) {
    const auto group = groups.find(entry);
    if (group == groups.end()) return entry.substr(0, entry.find(':')) == name;
    return std::ranges::any_of(group->second, [&](const std::string& member) {
        return entry_covers(groups, member, name);
    });
}

// The first line says whether all else is refused. After that, the last that names it decides.
bool lines_allow(const std::vector<std::string>& lines, const CallGroups& groups,
                 const std::string& name) {
    bool allowed =
        lines.empty() || lines[0].starts_with('~') || entry_covers(groups, "@default", name);
    for (const std::string_view line : lines) {
        const bool denies = line.starts_with('~');
        for (const std::string& entry : unit_words(line.substr(denies ? 1 : 0))) {
            if (entry_covers(groups, entry, name)) allowed = !denies;
        }
    }
    return allowed;
}

}  // namespace

std::vector<std::string> refused_families(const Unit& unit) {
    std::vector<std::string> lines = unit.values("RestrictAddressFamilies");
    // That begins a new list, which allows nothing.
    for (auto line = lines.begin(); line != lines.end(); ++line) {
        if (*line == "none") line = lines.erase(lines.begin(), line);
    }
    std::vector<std::string> families{"AF_UNIX", "AF_NETLINK"};
    const CallGroups other_names{{"AF_LOCAL", {"AF_UNIX"}}, {"AF_ROUTE", {"AF_NETLINK"}}};
    std::erase_if(families,
                  [&](const auto& name) { return lines_allow(lines, other_names, name); });
    return families;
}

std::vector<std::string> refused_calls(const Unit& unit) {
    const std::vector<std::string> lines = unit.values("SystemCallFilter");
    if (lines.empty()) return {};
    const CallGroups groups = call_groups();
    std::vector<std::string> calls = unit_words(librarys_calls);
    std::erase_if(calls, [&](const auto& name) { return lines_allow(lines, groups, name); });
    return calls;
}

}  // namespace sdp::tools
