// Changes settings in a configuration file, and nothing else in it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "config/settings.h"

namespace sdp::tools {

// Empty if there is no such file. Throws if it cannot be read, or has an error.
std::string read_config_text(const std::filesystem::path& path);

// Replaces the value on the `set` line that is in force, or else appends such a line.
std::string with_setting(std::string text, const config::Setting& setting, std::string_view value);

// Throws if replace_file() would be refused.
void require_replaceable(const std::filesystem::path& path);

// In one step, so that a program starting meanwhile reads the old file or the new one. It follows
// symbolic links, and keeps the owner and the permissions.
void replace_file(const std::filesystem::path& path, std::string_view text);

}  // namespace sdp::tools
