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

// Reads about so much more of the code, for which it may wait for a disk.
void read_on(std::size_t bytes);
// Once process::filtered() holds, returns when no thread reads any more.
void await_end();

}  // namespace sdp::code_survey
