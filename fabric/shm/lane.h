// Writing and reading the records of one direction.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "fabric/channel.h"
#include "fabric/shm/segment.h"

namespace sdp::fabric::shm {

// A record starts with one word, on which the reader polls: zero until the record is whole.
struct RecordWord {
    static constexpr std::uint64_t valid = std::uint64_t{1} << 63U;
    static constexpr std::uint64_t jump = std::uint64_t{1} << 62U;     // to block `payload()`
    static constexpr std::uint64_t open = std::uint64_t{1} << 61U;     // its payload may still grow
    static constexpr std::uint64_t aligned = std::uint64_t{1} << 60U;  // payload on the next line
    static constexpr std::uint32_t line = 64;
    static constexpr std::uint32_t max_header = line - sizeof(std::uint64_t);

    std::uint64_t bits = 0;

    [[nodiscard]] bool has(std::uint64_t flag) const { return (bits & flag) != 0; }
    [[nodiscard]] std::uint32_t payload() const { return bits & 0xFFFFFFU; }
    [[nodiscard]] std::uint32_t header() const { return (bits >> 32U) & 0xFFU; }
    [[nodiscard]] std::uint32_t payload_offset() const {
        return has(aligned) ? line : static_cast<std::uint32_t>(sizeof bits) + header();
    }
    [[nodiscard]] std::uint32_t size() const {
        return (payload_offset() + payload() + line - 1) & ~(line - 1);
    }
};

inline std::atomic<std::uint64_t>& word_at(std::byte* segment, std::uint32_t offset) {
    return *reinterpret_cast<std::atomic<std::uint64_t>*>(segment + offset);
}

// Whether so many blocks, with so little payload in them, are mostly control messages.
constexpr bool is_pile(std::uint64_t blocks, std::uint64_t payload) {
    constexpr std::uint64_t most_overhead = 512 << 10;
    return blocks * large_block_size > payload + most_overhead;
}

// A place in a lane. It stays within the lane's blocks, whatever they hold.
class Cursor {
public:
    enum class Found : std::uint8_t { nothing, message, continuation, damage };

    Cursor() = default;
    Cursor(std::byte* segment, unsigned lane, unsigned block);

    // Moves on to the next thing that has not been seen.
    Found next(Message& message);
    // The payload at the cursor, which moves past messages that have none. Empty if there is none.
    ConstBytes payload();
    void take(std::size_t count) { taken_ += static_cast<std::uint32_t>(count); }

    [[nodiscard]] std::uint64_t jumps() const { return jumps_; }
    [[nodiscard]] bool in_open_record() const { return entered_ && word_.has(RecordWord::open); }
    // The word that changes when there is something new, and its value until then.
    [[nodiscard]] const std::atomic<std::uint64_t>* watched() const {
        return &word_at(segment_, at_);
    }
    [[nodiscard]] std::uint64_t expected() const { return entered_ ? word_.bits : 0; }

private:
    // Loads and checks the record at the cursor, following jumps.
    Found load();
    void leave_record();

    std::byte* segment_ = nullptr;
    RecordWord word_;
    std::uint64_t jumps_ = 0;
    std::uint32_t at_ = 0;
    std::uint32_t block_end_ = 0;
    std::uint32_t taken_ = 0;  // of this record's payload
    std::uint8_t lane_ = 0;
    bool entered_ = false;
};

class LaneWriter {
public:
    static constexpr std::size_t max_payload = 16 << 10;

    LaneWriter(std::byte* segment, unsigned lane, LaneState& state);

    Bytes reserve(std::size_t header, std::size_t payload);
    void post(std::size_t header, std::size_t payload);
    std::size_t top_up(IoCursor& from, std::size_t most);
    // Closes the open record; false if there was none.
    bool seal();

    bool has_room();
    bool congested();
    // The first block that the sink has not left, and how much payload went before it.
    [[nodiscard]] Cursor oldest(std::uint64_t& payload_before) const;

    [[nodiscard]] bool wants_trim() const { return dirty_ >> small_blocks != 0; }
    // Gives free large blocks back. True if it left one behind that the sink must step out of
    // first.
    bool trim();

private:
    [[nodiscard]] std::uint32_t space() const { return block_end_ - at_; }
    [[nodiscard]] unsigned blocks_in_use() const {
        return static_cast<unsigned>(jumps_ - freed_) + 1;
    }
    void free_blocks();
    bool change_block(bool small_will_do, unsigned keep_free);

    std::byte* segment_;
    LaneState& state_;
    std::uint32_t at_;
    std::uint32_t block_end_;
    RecordWord open_;  // the record at `at_`, if it is open
    bool backlogged_ = false;
    bool align_next_ = false;
    std::uint8_t lane_;
    std::uint64_t sent_ = 0;
    std::uint64_t jumps_ = 0;
    std::uint64_t freed_ = 0;
    std::uint64_t in_use_ = 1;
    std::uint64_t dirty_ = 0;
    // The blocks in use, by jump number, each with the low bits of `sent_` at its start.
    std::array<std::uint8_t, blocks_per_lane> chain_{};
    std::array<std::uint32_t, blocks_per_lane> sent_before_{};
};

}  // namespace sdp::fabric::shm
