// The pattern that verification sends and expects.
#include "tools/sdpperf/payload.h"

#include <endian.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <stdexcept>

namespace sdp::perf {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr std::size_t word_bytes = sizeof(std::uint64_t);
constexpr std::uint8_t filler = 0x5a;
static_assert((filler & last_message_bit) == 0);

// One-to-one, so no word comes twice in a stream.
std::uint64_t word_at(std::uint64_t seed, std::uint64_t index) {
    const std::uint64_t product = ((seed << 48) + index + 1) * 0x9e3779b97f4a7c15;
    return product ^ (product >> 32);
}

void write_pattern(Bytes into, std::uint64_t seed, std::uint64_t offset) {
    std::size_t done = 0;
    while (done < into.size()) {
        const std::uint64_t at = offset + done;
        const std::uint64_t word = word_at(seed, at / word_bytes);
        if (at % word_bytes == 0 && into.size() - done >= word_bytes) {
            const std::uint64_t little_endian = htole64(word);
            std::memcpy(&into[done], &little_endian, word_bytes);
            done += word_bytes;
        } else {
            into[done++] = static_cast<std::uint8_t>(word >> (at % word_bytes * 8));
        }
    }
}

}  // namespace

Buffer::Buffer(std::size_t size)
    : memory_{static_cast<std::uint8_t*>(
          std::aligned_alloc(page_bytes, (size / page_bytes + 1) * page_bytes))},
      size_{size} {
    if (!memory_) throw std::bad_alloc{};
    std::memset(memory_.get(), filler, size);
}

void Outbound::fill() {
    const Bytes bytes = buffer_.bytes();
    write_pattern(bytes, pattern_.seed, offset_);
    bytes[0] &= ~last_message_bit;
    offset_ += bytes.size();
}

void Outbound::spoil() {
    // The end goes first, since that is where a copy still under way would be heading.
    const Bytes bytes = buffer_.bytes();
    bytes.back() ^= filler;
    std::memset(bytes.data(), filler, bytes.size() - 1);
}

void Inbound::check(std::size_t count) {
    const Bytes got = buffer().first(count);
    if (expected_.size() < count) expected_.resize(count);
    write_pattern({expected_.data(), count}, pattern_.seed, offset_);
    const std::size_t size = pattern_.message_bytes;
    for (std::size_t at = (size - within_message_) % size; at < count; at += size) {
        expected_[at] = (expected_[at] & ~last_message_bit) | (got[at] & last_message_bit);
    }
    if (std::memcmp(got.data(), expected_.data(), count) != 0) {
        const auto [wrong, right] = std::ranges::mismatch(got, expected_);
        throw std::runtime_error{
            fmt::format("verification failed: byte {} of the stream is {:#04x}, not {:#04x}",
                        offset_ + static_cast<std::size_t>(wrong - got.begin()), *wrong, *right)};
    }
    offset_ += count;
}

}  // namespace sdp::perf
