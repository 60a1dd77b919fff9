// The table of settings, with a reader and a writer for each type of value.
#include "config/settings.h"

#include <climits>

#include "config/words.h"

namespace sdp::config {
namespace {

constexpr std::array<std::string_view, 1> auto_word{"auto"};
constexpr std::array<std::string_view, 1> none_word{"none"};
// Each "no" stands before its "yes".
constexpr std::array<std::string_view, 8> truth_words{"no",    "yes",  "off", "on",
                                                      "false", "true", "0",   "1"};
constexpr std::array<std::string_view, 3> destination_words{"syslog", "stderr", "file"};

template <const auto& names>
struct Choice {
    static constexpr std::span<const std::string_view> words{names};
    template <class Enum>
    static bool parse(std::string_view text, Enum& into) {
        const auto index = find_word(text, names);
        if (index) into = static_cast<Enum>(*index);
        return index.has_value();
    }
    template <class Enum>
    static std::string show(Enum value) {
        return std::string{names[static_cast<std::size_t>(value)]};
    }
};

struct YesOrNo {
    static constexpr std::span<const std::string_view> words{truth_words.data(), 2};
    static bool parse(std::string_view text, bool& into) {
        const auto index = find_word(text, truth_words);
        if (index) into = *index % 2 == 1;
        return index.has_value();
    }
    static std::string show(bool value) { return value ? "yes" : "no"; }
};

template <std::uint32_t most, std::uint32_t least = 0>
struct Count {
    static constexpr std::span<const std::string_view> words{};
    static bool parse(std::string_view text, std::uint32_t& into) {
        const auto number = parse_number(text, most);
        if (!number || *number < least) return false;
        into = static_cast<std::uint32_t>(*number);
        return true;
    }
    static std::string show(std::uint32_t value) { return std::to_string(value); }
};

template <std::uint32_t most>
struct CountOrAuto {
    static constexpr std::span<const std::string_view> words{auto_word};
    static bool parse(std::string_view text, std::optional<std::uint32_t>& into) {
        const auto number = parse_number(text, most);
        if (!number && !same_word(text, "auto")) return false;
        into = number;
        return true;
    }
    static std::string show(std::optional<std::uint32_t> value) {
        return value ? std::to_string(*value) : "auto";
    }
};

struct SizeOrAuto {
    static constexpr std::span<const std::string_view> words{auto_word};
    static bool parse(std::string_view text, std::optional<std::size_t>& into) {
        const auto size = parse_size(text);
        if (!size && !same_word(text, "auto")) return false;
        into = size;
        return true;
    }
    static std::string show(std::optional<std::size_t> value) {
        return value ? show_size(*value) : "auto";
    }
};

// Completes a row for a member of Settings.
template <auto member, class Type>
constexpr Setting per_rule(Setting row) {
    row.words = Type::words;
    row.parse = [](std::string_view text, Values& into) {
        return Type::parse(text, into.connection.*member);
    };
    row.show = [](const Values& values) { return Type::show(values.connection.*member); };
    row.copy = [](const Settings& from, Settings& to) { to.*member = from.*member; };
    return row;
}

constexpr Setting row(std::string_view name, std::string_view variable, std::string_view accepts,
                      std::string_view help) {
    return {name, variable, accepts, help, {}, nullptr, nullptr, nullptr};
}

constexpr Setting process_wide(Setting row, std::span<const std::string_view> words,
                               decltype(Setting::parse) parse, decltype(Setting::show) show) {
    row.words = words;
    row.parse = parse;
    row.show = show;
    return row;
}

bool parse_max_memory(std::string_view text, Values& into) {
    return SizeOrAuto::parse(text, into.max_memory);
}

std::string show_max_memory(const Values& values) { return SizeOrAuto::show(values.max_memory); }

// An absolute path, or the one word that stands for an empty one. A relative path would name
// another file after each chdir.
template <auto member, const auto& word>
struct Path {
    static bool parse(std::string_view text, Values& into) {
        const bool empty = same_word(text, word.front());
        if (!empty && (!text.starts_with('/') || text.size() >= PATH_MAX)) return false;
        into.*member = empty ? std::string_view{} : text;
        return true;
    }
    static std::string show(const Values& values) {
        return (values.*member).empty() ? std::string{word.front()} : values.*member;
    }
};
using KeyFile = Path<&Values::key_file, auto_word>;
using MeetingDir = Path<&Values::meeting_dir, none_word>;

bool parse_go(std::string_view text, Values& into) { return YesOrNo::parse(text, into.go); }

std::string show_go(const Values& values) { return YesOrNo::show(values.go); }

bool parse_log_level(std::string_view text, Values& into) {
    const auto level = parse_number(text, 10);
    if (level) into.log.min_level = static_cast<int>(*level);
    return level.has_value();
}

std::string show_log_level(const Values& values) { return std::to_string(values.log.min_level); }

bool parse_log_destination(std::string_view text, Values& into) {
    const auto index = find_word(take_word(text), destination_words);
    if (!index) return false;
    const auto destination = static_cast<LogDestination>(*index);
    const std::string_view path = unquote(trim(text));
    if (path.empty() == (destination == LogDestination::file)) return false;
    if (path.ends_with('/') || path.size() >= PATH_MAX) return false;
    into.log.destination = destination;
    into.log.path = path;
    return true;
}

std::string show_log_destination(const Values& values) {
    const std::string word{destination_words[static_cast<std::size_t>(values.log.destination)]};
    return values.log.path.empty() ? word : word + ' ' + values.log.path;
}

constexpr std::string_view size_or_auto = "a size up to 1024G, such as 64K, or auto";

}  // namespace

constinit const std::array<Setting, setting_count> setting_table{
    per_rule<&Settings::mode, Choice<mode_names>>(
        row("mode", "LIBSDP_MODE", "auto, bcopy, srcavail or sinkavail",
            "How bytes move. auto chooses for each transfer; a forced mode is used wherever it "
            "is safe.")),
    per_rule<&Settings::fabric, Choice<fabric_names>>(
        row("fabric", "LIBSDP_FABRIC", "auto, shm or verbs",
            "What carries the bytes. auto means shared memory on one host, and RDMA between "
            "two.")),
    per_rule<&Settings::offload_after, CountOrAuto<1'000'000'000>>(
        row("offload_after", "LIBSDP_OFFLOAD_AFTER", "a whole number from 0 to 1000000000, or auto",
            "Reads and writes on a connection before it offloads; each 64 KiB counts as one "
            "more. 0 means at once. auto learns from earlier connections when that pays, and "
            "waits for 1024 at most.")),
    per_rule<&Settings::srcavail_threshold, SizeOrAuto>(
        row("srcavail_threshold", "LIBSDP_SRCAVAIL_THRESHOLD", size_or_auto,
            "The smallest send that may advertise its buffer for the peer to read.")),
    per_rule<&Settings::sinkavail_threshold, SizeOrAuto>(
        row("sinkavail_threshold", "LIBSDP_SINKAVAIL_THRESHOLD", size_or_auto,
            "The smallest receive that may advertise its buffer for the peer to write.")),
    per_rule<&Settings::spin_us, Count<1'000'000>>(
        row("spin_us", "LIBSDP_SPIN_US", "a whole number from 0 to 1000000",
            "The longest spin before a waiting thread sleeps, in microseconds. 0 means never "
            "spin.")),
    per_rule<&Settings::shared_copy, YesOrNo>(
        row("shared_copy", "LIBSDP_SHARED_COPY", "yes or no",
            "When both ends are waiting, let each copy half of a large transfer.")),
    per_rule<&Settings::allow_ptrace, YesOrNo>(
        row("allow_ptrace", "LIBSDP_ALLOW_PTRACE", "yes or no",
            "Under Yama, admit the peer for zero copy. That also lets the peer debug this "
            "process.")),
    per_rule<&Settings::adopt, YesOrNo>(
        row("adopt", "LIBSDP_ADOPT", "yes or no",
            "Offload sockets that the process inherited across exec, or was sent. Every other "
            "holder must close them, or run under libsdp.")),
    per_rule<&Settings::trust_fabric, YesOrNo>(
        row("trust_fabric", "LIBSDP_TRUST_FABRIC", "yes or no",
            "Use RDMA without a key. Any user of either host could then take over a "
            "connection.")),
    per_rule<&Settings::relaxed_ordering, YesOrNo>(
        row("relaxed_ordering", "LIBSDP_RELAXED_ORDERING", "yes or no",
            "Let an RDMA device place a transfer's bytes in any order, where it supports "
            "that.")),
    per_rule<&Settings::rdma_timeout, Count<24, 8>>(
        row("rdma_timeout", "LIBSDP_RDMA_TIMEOUT", "a whole number from 8 to 24",
            "An InfiniBand or RoCE device sends again after 4.096 microseconds times 2 to this "
            "power. 18 is about a second.")),
    per_rule<&Settings::rdma_retries, Count<6>>(
        row("rdma_retries", "LIBSDP_RDMA_RETRIES", "a whole number from 0 to 6",
            "How often such a device sends again, before the connection goes back to TCP.")),
    process_wide(row("key_file", "LIBSDP_KEY_FILE", "an absolute path, or auto",
                     "The key that two hosts share for RDMA. auto means "
                     "$XDG_CONFIG_HOME/libsdp.key if it exists, else /etc/libsdp.key."),
                 auto_word, KeyFile::parse, KeyFile::show),
    process_wide(row("log_level", "LIBSDP_LOG_LEVEL", "a whole number from 0 to 10",
                     "The lowest level that is logged: 9 errors, 8 warnings, 7 each connection, "
                     "lower for debugging. 10 logs nothing."),
                 {}, parse_log_level, show_log_level),
    process_wide(row("log_destination", "LIBSDP_LOG_DESTINATION", "syslog, stderr or file PATH",
                     "Where the log goes."),
                 destination_words, parse_log_destination, show_log_destination),
    process_wide(row("max_memory", "LIBSDP_MAX_MEMORY", size_or_auto,
                     "The most that a process spends on buffered bytes. auto means a sixteenth of "
                     "its control group's limit, or of the machine's memory."),
                 auto_word, parse_max_memory, show_max_memory),
    process_wide(row("meeting_dir", "LIBSDP_MEETING_DIR", "an absolute path, or none",
                     "A directory through which ends in different network namespaces meet. "
                     "Whoever can write to it is trusted with their streams."),
                 none_word, MeetingDir::parse, MeetingDir::show),
    process_wide(row("go", "LIBSDP_GO", "yes or no",
                     "Reach the Go programs that 'sdp run' starts, by changing their runtime in "
                     "memory."),
                 YesOrNo::words, parse_go, show_go),
};

const Setting* find_setting(std::string_view name) noexcept {
    for (const Setting& setting : setting_table) {
        if (same_word(name, setting.name)) return &setting;
    }
    return nullptr;
}

std::string assign(const Setting& setting, std::string_view text, Values& into) {
    text = unquote(trim(text));
    if (setting.parse(text, into)) return {};
    return complaint(setting.name, setting.accepts, text, setting.words);
}

}  // namespace sdp::config
