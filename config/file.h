// Reading a configuration file without libc's interposed calls, and without ever blocking on it.
#pragma once

#include <cstddef>
#include <string>

namespace sdp::config {

inline constexpr std::size_t max_file_bytes = std::size_t{1} << 20;

struct FileContents {
    bool absent = false;  // so that a search moves on to the next place
    const char* problem = nullptr;
    std::string text;
};

FileContents read_file(const char* path);
bool file_exists(const char* path) noexcept;

}  // namespace sdp::config
