// The grammar of libsdp.conf.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "config/rule.h"
#include "config/settings.h"

namespace sdp::config {

// Parsing stops at this many, since by then the file is probably something else altogether.
inline constexpr std::size_t max_errors = 20;

struct LineError {
    int line;  // 0 for the file as a whole
    std::string cause;
};

// What a file says, before the environment has its turn.
struct ParsedFile {
    Values values;
    std::array<int, setting_count> set_on_line{};  // 0 where the default stands
    std::vector<Rule> rules;                       // each holding only its chosen settings
    std::vector<LineError> errors;
};

ParsedFile parse_file(std::string_view text);

}  // namespace sdp::config
