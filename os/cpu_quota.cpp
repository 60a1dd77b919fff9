// Reads the control groups' files.
#include "os/cpu_quota.h"

#include <charconv>
#include <initializer_list>
#include <optional>

#include "os/small_file.h"

namespace sdp::os {
namespace {

using std::string_view;
using Path = std::array<char, 512>;

// Empty, and so naming no file, if it is too long.
Path join(std::initializer_list<string_view> parts) {
    Path path{};
    std::size_t used = 0;
    for (const string_view part : parts) {
        if (part.size() >= path.size() - used) return {};
        used += part.copy(&path[used], part.size());
    }
    return path;
}

string_view take_until(string_view& text, char separator) {
    const string_view front = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(front.size() + 1, text.size()));
    return front;
}

std::optional<std::uint64_t> leading_number(string_view text) {
    std::uint64_t number = 0;
    if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
    return number;
}

// No quota is written as "max" or as "-1".
bool holds_quota(const Path& file) {
    std::array<char, 64> buffer{};
    return leading_number(read_small_file(file.data(), buffer)).has_value();
}

bool lists_cpu(string_view controllers) {
    while (!controllers.empty()) {
        if (take_until(controllers, ',') == "cpu") return true;
    }
    return false;
}

}  // namespace

void CpuQuota::find(const char* membership, const char* mounts) noexcept {
    if (statistics_) return;
    std::array<char, 4096> buffer{};
    for (string_view lines = read_small_file(membership, buffer); !lines.empty();) {
        string_view group = take_until(lines, '\n');
        take_until(group, ':');
        const string_view controllers = take_until(group, ':');
        if (!controllers.empty() && !lists_cpu(controllers)) continue;
        const string_view mount = controllers.empty() ? "" : "/cpu";
        const string_view quota = controllers.empty() ? "/cpu.max" : "/cpu.cfs_quota_us";
        // A container may see its own group at the mount point, whatever its name says.
        for (;; group = group.substr(0, group.rfind('/'))) {
            if (holds_quota(join({mounts, mount, group, quota}))) {
                const Path path = join({mounts, mount, group, "/cpu.stat"});
                statistics_.adopt(sys(SYS_openat, AT_FDCWD, path.data(), O_RDONLY | O_CLOEXEC));
                throttled_periods_ = throttled_periods().value_or(0);
                return;
            }
            if (group.find('/') == string_view::npos) break;
        }
    }
}

std::optional<std::uint64_t> CpuQuota::throttled_periods() const noexcept {
    constexpr string_view label = "nr_throttled ";
    std::array<char, 1024> buffer{};
    sys(SYS_pread64, statistics_.get(), buffer.data(), buffer.size() - 1, 0);
    const string_view text{buffer.data()};
    const std::size_t at = text.find(label);
    return at == string_view::npos ? std::nullopt : leading_number(text.substr(at + label.size()));
}

void CpuQuota::look(Instant now) noexcept {
    next_look_.store(now + look_interval, std::memory_order_relaxed);
    const std::optional<std::uint64_t> periods = throttled_periods();
    if (periods && throttled_periods_.exchange(*periods) != *periods) binds_until_ = now + memory;
}

}  // namespace sdp::os
