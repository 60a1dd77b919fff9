// The seed of every randomised test.
#pragma once

#include <cstdint>
#include <cstdlib>

// Fixed unless SDP_TEST_SEED is set, so that a failure can be replayed.
inline std::uint64_t test_seed() {
    constexpr std::uint64_t default_seed = 1;
    const char* text = std::getenv("SDP_TEST_SEED");
    return text != nullptr && *text != '\0' ? std::strtoull(text, nullptr, 0) : default_seed;
}
