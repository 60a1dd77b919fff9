// The bytes of one direction of a connection.
//
// The stream is a row of equal messages. The top bit of a message's first byte marks the last one
// of a phase, so both ends know that it is over while the connection is still open and offloaded.
// Under verification every other bit is a function of its offset in the stream, so a byte that is
// wrong, lost, repeated or stale shows at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

namespace sdp::perf {

using Bytes = std::span<std::uint8_t>;

inline constexpr std::uint8_t last_message_bit = 0x80;

// Page-aligned and already faulted in.
class Buffer {
public:
    explicit Buffer(std::size_t size);
    Bytes bytes() const { return {memory_.get(), size_}; }

private:
    struct Free {
        void operator()(std::uint8_t* memory) const { std::free(memory); }
    };
    std::unique_ptr<std::uint8_t, Free> memory_;
    std::size_t size_;
};

struct Pattern {
    std::size_t message_bytes;
    std::uint64_t seed;
    bool verify;
};

class Outbound {
public:
    explicit Outbound(Pattern pattern) : pattern_{pattern}, buffer_{pattern.message_bytes} {}

    Bytes next(bool last) {
        const Bytes bytes = buffer_.bytes();
        if (pattern_.verify) fill();
        if (last) bytes[0] |= last_message_bit;
        return bytes;
    }

    // The buffer is ours again once send returns, so a library that still reads it is caught.
    void sent(bool last) {
        if (pattern_.verify) spoil();
        if (last) buffer_.bytes()[0] &= ~last_message_bit;
    }

private:
    void fill();
    void spoil();

    Pattern pattern_;
    Buffer buffer_;
    std::uint64_t offset_ = 0;
};

class Inbound {
public:
    Inbound(Pattern pattern, std::size_t read_bytes) : pattern_{pattern}, buffer_{read_bytes} {}

    Bytes buffer() const { return buffer_.bytes(); }

    // Accounts for `count` bytes at the start of the buffer, and returns whether they end the last
    // message of a phase. Throws if verification fails.
    bool received(std::size_t count) {
        if (pattern_.verify) check(count);
        const std::size_t size = pattern_.message_bytes;
        // Nothing follows a last message, so only the newest one to begin needs a look.
        std::size_t newest = within_message_ + count;
        if (newest > size) newest = (newest - 1) % size + 1;
        if (newest <= count) in_last_ = (buffer()[count - newest] & last_message_bit) != 0;
        within_message_ = newest == size ? 0 : newest;
        return in_last_ && within_message_ == 0;
    }

private:
    void check(std::size_t count);

    Pattern pattern_;
    Buffer buffer_;
    std::vector<std::uint8_t> expected_;
    std::uint64_t offset_ = 0;
    std::size_t within_message_ = 0;
    bool in_last_ = false;
};

}  // namespace sdp::perf
