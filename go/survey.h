// Recognising a Go runtime, and finding the places at which it enters the kernel.
#pragma once

#include <array>

#include "go/image.h"

namespace sdp::go {

// Go 1.x. For a new release, read its sources for all that docs/go.md says is relied on.
inline constexpr int oldest_release = 19;
inline constexpr int newest_release = 26;

// Each is a function of the runtime's, which is replaced whole.
enum class Place : std::uint8_t {
    system_call,
    epoll_create,
    epoll_control,
    epoll_wait,
    exit,
    fork_with_1_argument,
    fork_with_2_arguments,
    fork_with_3_arguments,
    signal_action,
    signal_action_by_libc,
    start_thread,
    end_thread,
    set_thread_pointer,
    count,
};

// Place::system_call begins with three moves of this size in all, which cover what is replaced.
inline constexpr Address system_call_moves_size = 9;

struct Survey {
    Obstacle obstacle;  // if there is one, the rest means nothing
    std::array<Address, static_cast<std::size_t>(Place::count)>
        places{};  // 0 for one that it lacks
    Address code_start = 0, code_end = 0;
    // Where in its record of a thread the runtime names the goroutine that runs there.
    std::uint32_t goroutine_offset = 0;
};

Survey survey(const Image& image);

}  // namespace sdp::go
