// Starting a Go program so that the library reaches it.
#pragma once

#include <filesystem>
#include <string>

#include "tools/sdp/executable.h"

namespace sdp::tools {

// `wanted` is the setting. It returns only if the program was not started, with the obstacle, if
// there was one.
std::string become_go_program(const Executable& found, char* const* arguments,
                              const std::filesystem::path& library, bool wanted);

}  // namespace sdp::tools
