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

// No quota is written as "max" or as "-1".
std::optional<std::uint64_t> number_in(const Path& file, string_view after = {}) {
    std::array<char, 1024> buffer{};
    const string_view text = read_small_file(file.data(), buffer);
    const std::size_t at = text.find(after);
    std::uint64_t number = 0;
    if (at == string_view::npos ||
        std::from_chars(text.data() + at + after.size(), text.end(), number).ec != std::errc{}) {
        return std::nullopt;
    }
    return number;
}

std::optional<std::uint64_t> throttled_periods(const Path& statistics) {
    return number_in(statistics, "nr_throttled ");
}

bool lists_cpu(string_view controllers) {
    while (!controllers.empty()) {
        if (take_until(controllers, ',') == "cpu") return true;
    }
    return false;
}

}  // namespace

void CpuQuota::find(const char* membership, const char* mounts) noexcept {
    if (found_) return;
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
            if (number_in(join({mounts, mount, group, quota}))) {
                statistics_path_ = join({mounts, mount, group, "/cpu.stat"});
                throttled_periods_ = throttled_periods(statistics_path_).value_or(0);
                found_ = true;
                return;
            }
            if (group.find('/') == string_view::npos) break;
        }
    }
}

void CpuQuota::look(Instant now) noexcept {
    next_look_.store(now + look_interval, std::memory_order_relaxed);
    const std::optional<std::uint64_t> periods = throttled_periods(statistics_path_);
    if (periods && throttled_periods_.exchange(*periods) != *periods) binds_until_ = now + memory;
}

}  // namespace sdp::os
