// The mark on TCP by which a source says where its replay begins, when no message can be trusted to
// arrive. docs/protocol.md gives the argument.
#pragma once

#include <algorithm>
#include <array>

#include "transfer/wire.h"

namespace sdp::transfer {

// It is sent unless the offset is 0. Its first byte is never the first byte behind the seam, so a
// sink that has consumed anything can tell it from a replay of everything.
class ResumeMark {
public:
    static constexpr std::size_t size = 16;
    using Text = std::array<std::byte, size>;

    // `offset` counts the bytes of all modes, from the seam.
    static Text write(std::byte first_of_stream, std::uint64_t offset) {
        Text text{~first_of_stream};
        std::ranges::copy(std::as_bytes(std::span{name}), &text[1]);
        detail::put(&text[offset_at], offset);
        return text;
    }
    // Nothing if it is no such mark.
    static std::optional<std::uint64_t> read(std::byte first_of_stream, const Text& text) {
        std::uint64_t offset = 0;
        detail::get(&text[offset_at], offset);
        return text == write(first_of_stream, offset) ? std::optional{offset} : std::nullopt;
    }

private:
    static constexpr std::array name{'l', 'i', 'b', 's', 'd', 'p', '\0'};
    static constexpr std::size_t offset_at = 1 + name.size();
};

}  // namespace sdp::transfer
