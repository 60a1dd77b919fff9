// The settings, and the one table that the file, the environment, the tools and the manuals share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace sdp::config {

enum class Mode : std::uint8_t { automatic, bcopy, srcavail, sinkavail };
enum class Fabric : std::uint8_t { automatic, shm, verbs };
enum class LogDestination : std::uint8_t { syslog, standard_error, file };

inline constexpr std::array<std::string_view, 4> mode_names{"auto", "bcopy", "srcavail",
                                                            "sinkavail"};
inline constexpr std::array<std::string_view, 3> fabric_names{"auto", "shm", "verbs"};

// What a rule may choose for its connections. The table in settings.cpp explains each.
struct Settings {
    Mode mode = Mode::automatic;
    Fabric fabric = Fabric::automatic;
    std::optional<std::uint32_t> offload_after;     // empty means auto
    std::optional<std::size_t> srcavail_threshold;  // likewise
    std::optional<std::size_t> sinkavail_threshold;
    std::uint32_t spin_us = 50;
    bool shared_copy = true;
    bool allow_ptrace = false;
    bool adopt = false;
    bool trust_fabric = false;
    bool relaxed_ordering = true;
    std::uint32_t rdma_timeout = 18;
    std::uint32_t rdma_retries = 6;

    bool operator==(const Settings&) const = default;
};

struct LogSettings {
    int min_level = 9;
    LogDestination destination = LogDestination::syslog;
    std::string path;  // as written; the log's path rules apply to it
};

// The value of every setting.
struct Values {
    Settings connection;
    std::optional<std::size_t> max_memory;  // empty means auto
    std::string key_file;                   // likewise
    std::string meeting_dir;                // empty means none
    bool go = false;
    LogSettings log;
};

struct Setting {
    std::string_view name;
    std::string_view variable;  // a literal, so data() is a C string
    std::string_view accepts;   // completes "NAME must be ..."
    std::string_view help;
    std::span<const std::string_view> words;  // the words among its values, for suggestions
    bool (*parse)(std::string_view text, Values& into);
    std::string (*show)(const Values& values);
    void (*copy)(const Settings& from, Settings& to);  // null for a process-wide setting

    [[nodiscard]] bool per_rule() const noexcept { return copy != nullptr; }
};

inline constexpr std::size_t setting_count = 19;
extern const std::array<Setting, setting_count> setting_table;

// Ignores letter case, and takes '-' for '_'. Null if there is no such setting.
const Setting* find_setting(std::string_view name) noexcept;
inline std::size_t index_of(const Setting& setting) noexcept {
    return static_cast<std::size_t>(&setting - setting_table.data());
}

// Stores `text` as the setting's value. Returns what is wrong with it, or an empty string.
std::string assign(const Setting& setting, std::string_view text, Values& into);

}  // namespace sdp::config
