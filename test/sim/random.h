// A small generator that gives the same numbers for a seed with every standard library.
#pragma once

#include <bit>
#include <cstdint>

#include "os/io_cursor.h"

namespace sdp::sim {

class Random {
public:
    explicit Random(std::uint64_t seed) : state_{seed} {}

    // SplitMix64.
    std::uint64_t next() {
        std::uint64_t value = state_ += 0x9E3779B97F4A7C15;
        value = (value ^ (value >> 30U)) * 0xBF58476D1CE4E5B9;
        value = (value ^ (value >> 27U)) * 0x94D049BB133111EB;
        return value ^ (value >> 31U);
    }
    std::size_t below(std::size_t bound) { return next() % bound; }
    std::size_t between(std::size_t least, std::size_t most) {
        return least + below(most - least + 1);
    }
    bool one_in(std::size_t odds) { return odds != 0 && below(odds) == 0; }
    // From 1 to `most`, with every order of magnitude about as likely.
    std::size_t size(std::size_t most) {
        const std::size_t top = std::size_t{1} << between(0, std::bit_width(most));
        return std::min(between(top / 2 + 1, top), most);
    }
    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }
    void fill(Bytes bytes) {
        for (std::size_t at = 0; at < bytes.size(); at += sizeof state_) {
            const std::uint64_t value = next();
            std::memcpy(&bytes[at], &value, std::min(sizeof value, bytes.size() - at));
        }
    }

private:
    std::uint64_t state_;
};

}  // namespace sdp::sim
