// Where the project's other files are, seen from the running program.
#pragma once

#include <filesystem>

namespace sdp::tools {

// The folder that holds this program, and so both sdp and sdpperf.
std::filesystem::path program_directory();

// libsdp.so: beside this program, as in a build folder, or under the same install prefix.
// Throws std::runtime_error, naming the places that it tried.
std::filesystem::path find_library();

}  // namespace sdp::tools
