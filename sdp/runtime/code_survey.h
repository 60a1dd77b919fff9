// Learning whether the program has code that could make an io_uring at any moment, unseen.
#pragma once

#include <atomic>
#include <cstdint>

namespace sdp::code_survey {

// The lowest bit says that it has. The others count loads that are still to be read.
extern constinit std::atomic<std::uint32_t> state __attribute__((visibility("hidden")));

[[gnu::always_inline]] inline bool all_is_harmless() {
    return state.load(std::memory_order_relaxed) == 0;
}
inline bool found_ring_code() { return (state.load(std::memory_order_relaxed) & 1U) != 0; }

// Takes no lock.
void before_load();

// In slices, each of which takes about as long as a round trip on TCP, unless it waits for a disk.
enum class Slices : std::uint8_t { one = 1, many = 128 };
void read_on(Slices slices);

}  // namespace sdp::code_survey
