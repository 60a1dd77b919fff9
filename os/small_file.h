// Reading a file of /proc that one read gives whole.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "os/opened_file.h"

namespace sdp::os {

// As much as fits in `buffer`; empty if it cannot be read.
inline std::string_view read_small_file(const char* path, std::span<char> buffer) noexcept {
    const OpenedFile file{path};
    const long length = file ? sys(SYS_read, file.fd(), buffer.data(), buffer.size()) : 0;
    return {buffer.data(), length > 0 ? static_cast<std::size_t>(length) : 0};
}

inline std::optional<std::uint64_t> leading_number(std::string_view text) noexcept {
    std::uint64_t number = 0;
    if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
    return number;
}

}  // namespace sdp::os
