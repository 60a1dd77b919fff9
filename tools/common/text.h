// Text for people to read.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sdp::tools {

// Safe for a terminal, and valid UTF-8. Control characters, those that reorder or hide text, and
// malformed bytes become \xNN; other scripts stay as they are.
std::string printable(std::string_view text);

// The terminal cells that printable text fills.
std::size_t display_width(std::string_view text);

// Breaks lines at spaces, to fit `width` where it can. Lines after the first start with `indent`.
std::string wrapped(std::string_view text, std::size_t indent, std::size_t width = 100);

// 0, 512, 1.5K, 64K, 2.3G: in powers of 1024.
std::string short_bytes(double bytes);

}  // namespace sdp::tools
