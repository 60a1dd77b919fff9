// This process's table of Records, which `sdp stat` reads without disturbing it.
#pragma once

#include <string_view>

#include "sdp/record.h"

namespace sdp {

// A zeroed Record with its serial and fd set. The first call makes the board; later ones make a
// system call only when its use doubles. Null if there is no room or no board can be had.
Record* board_acquire(int fd) noexcept;
// Adds the Record to the totals of closed connections. Ignores one that is not on the board.
void board_release(Record* record) noexcept;
// What is wrong with the configuration. It does not by itself make a board.
void board_set_error(std::string_view text) noexcept;

// Call this before OwnFd::before_fork(), since making a board takes that lock inside this one.
void board_before_fork() noexcept;
void board_after_fork_in_parent() noexcept;
// The parent's Records turn into private zeroes. The child's first acquire makes its own board.
void board_after_fork_in_child() noexcept;

}  // namespace sdp
