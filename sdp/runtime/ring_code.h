// Recognising machine code that makes io_uring's system calls without libc.
#pragma once

#include <cstdint>
#include <span>

namespace sdp::ring_code {

enum class Machine : std::uint8_t { x86_64, aarch64 };
#if defined(__x86_64__)
inline constexpr Machine this_machine = Machine::x86_64;
#else
inline constexpr Machine this_machine = Machine::aarch64;
#endif

// A line number in an assertion can look like one of them, but hardly like both.
enum Calls : unsigned { none = 0, setup = 1, enter = 2, both = setup | enter };

// Those whose number is loaded in the part of `file` that begins at `offset`, and is as long as
// `buffer` but for its last `overlap` bytes.
inline constexpr std::size_t overlap = 4;
unsigned calls_in(int file, std::uint64_t offset, std::span<char> buffer,
                  Machine machine = this_machine);

}  // namespace sdp::ring_code
