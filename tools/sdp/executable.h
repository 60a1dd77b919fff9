// Whether a preloaded library can reach into a program at all.
#pragma once

#include <string>

namespace sdp::tools {

struct Executable {
    std::string path;  // empty if none was found
    // For a script, "is run by INTERPRETER, which ". It goes before what is said of that.
    std::string run_by;
    // Completes "PROGRAM ...", or is empty if nothing is known to stand in the way.
    std::string obstacle;
    // The file that the kernel will load, if that is written in Go and has no other obstacle.
    std::string go_program;
    bool is_static = false;
};

// It searches PATH as execvp does, and follows a script to its interpreter.
Executable inspect_executable(const std::string& program);

}  // namespace sdp::tools
