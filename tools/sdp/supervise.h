// Running a program as a child, while looking from outside as if it had replaced this process.
#pragma once

#include <functional>

#include "tools/sdp/summary.h"

namespace sdp::tools {

// Calls `become_program` in a child; if that returns, its result is the child's exit status.
// Passes signals on and feeds the summary until the child ends. Returns waitpid's status.
int supervise(const std::function<int()>& become_program, Summary& summary);

// Returns the child's exit status, or dies by the signal that killed the child.
int end_alike(int wait_status);

}  // namespace sdp::tools
