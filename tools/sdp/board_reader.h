// Copies another process's board. That process may be writing it, or may have forged it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sdp/board_layout.h"

namespace sdp::tools {

struct BoardCopy {
    int own_pid = 0;  // in the process's PID namespace
    std::string program;
    std::string config_error;
    ClosedTotals closed{};
    std::uint64_t unlisted = 0;
    std::vector<Record> records;  // those in use
};

// Empty if `fd` is not a board in this release's layout.
std::optional<BoardCopy> read_board(int fd);

}  // namespace sdp::tools
