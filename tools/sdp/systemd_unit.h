// A systemd service's settings, read from its files, so that no systemd need be running.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sdp::tools {

// How a drop-in that sdp printed begins. It is not read, since it is about to be replaced.
inline constexpr std::string_view drop_in_mark = "# libsdp for ";

class Unit {
public:
    // `name` is as systemctl takes it, or a unit file's path. It throws if there is no such
    // service.
    explicit Unit(const std::string& name);

    [[nodiscard]] const std::string& name() const { return name_; }
    // The last value, or an empty one.
    [[nodiscard]] std::string value(std::string_view key) const;
    // Whether that is anything but empty or a word for "no".
    [[nodiscard]] bool is_on(std::string_view key) const;
    // For a key that may be repeated: its values since the last empty one.
    [[nodiscard]] std::vector<std::string> values(std::string_view key) const;
    // The words of all those, without their quotes. A backslash stays, with what it escapes.
    [[nodiscard]] std::vector<std::string> words(std::string_view key) const;

private:
    void read(const std::filesystem::path& file);

    std::string name_;
    std::vector<std::pair<std::string, std::string>> settings_;  // of [Service], in order
};

std::vector<std::string> unit_words(std::string_view text);
// Throws for a file that cannot be read, or is not a regular one of at most 1 MiB.
std::string read_unit_file(const std::filesystem::path& file);

}  // namespace sdp::tools
