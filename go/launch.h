// Starting a Go program with the guest in it: libsdp-go.so, which lies beside the library.
#pragma once

#include "go/tracer.h"

namespace sdp::go {

inline constexpr std::string_view guest_name = "libsdp-go.so";
inline constexpr std::string_view preload_prefix = "LD_PRELOAD=";

struct Launch {
    const char* guest;
    const char* program;  // the Go program's file
    const char* path;     // the same, or a script that names it
    char* const* arguments;
    char* const* environment;  // it must preload the library
    // Makes the execve.
    void (*exec)(const char* path, char* const* arguments, char* const* environment);
    TracerState& tracer;
};

// Returns only if the program was not started, which the caller then does in the ordinary way.
// It uses no heap, but a word of the stack for each variable of the environment.
Obstacle launch(const Launch& what);

}  // namespace sdp::go
