// Asking the kernel.
#include "fabric/verbs/host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <array>
#include <charconv>
#include <cstring>
#include <string_view>

#include "fabric/verbs/library.h"
#include "os/opened_file.h"

namespace sdp::fabric::verbs {
namespace {

// The kernel fills each read with whole lines.
bool table_has(const char* path, std::string_view wanted) {
    const os::OpenedFile table{path};
    if (!table) return false;
    std::array<char, 4096> lines{};
    bool found = false;
    for (long size = 1; size > 0 && !found;) {
        size = os::sys(SYS_read, table.fd(), lines.data(), lines.size());
        const std::string_view text{lines.data(), static_cast<std::size_t>(std::max(size, 0L))};
        found = text.find(wanted) != std::string_view::npos;
    }
    return found;
}

}  // namespace

std::size_t locked_memory_limit() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
    os::sys(SYS_capget, &header, capabilities.data());
    if ((capabilities[0].effective & (1U << CAP_IPC_LOCK)) != 0) return SIZE_MAX;
    rlimit limit{};
    os::sys(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr, &limit);
    return limit.rlim_cur;
}

bool fork_is_safe() {
    utsname names{};
    os::sys(SYS_uname, &names);
    const char* const end = names.release + std::strlen(names.release);
    std::pair<int, int> release{};
    const char* const dot = std::from_chars(names.release, end, release.first).ptr;
    if (dot != end) std::from_chars(dot + 1, end, release.second);
    return release >= std::pair{5, 12} || (api.ibv_is_fork_initialized != nullptr &&
                                           api.ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
}

bool port_mapper_runs() {
    // Port 3935, and the start of a peer address that is all zeroes.
    constexpr std::string_view listening = ":0F5F 00000000";
    return table_has("/proc/net/udp", listening) || table_has("/proc/net/udp6", listening);
}

}  // namespace sdp::fabric::verbs
