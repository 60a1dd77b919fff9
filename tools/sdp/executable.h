// Whether a preloaded library can reach into a program at all.
#pragma once

#include <string>

namespace sdp::tools {

// Completes "PROGRAM ...", or is empty if nothing is known to stand in the way. It searches PATH as
// execvp does, and follows a script to its interpreter.
std::string obstacle_to_preloading(const std::string& program);

}  // namespace sdp::tools
