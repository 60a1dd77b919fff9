// A queue of bytes, of which the larger runs lie in the fabric's blocks and the rest in plain
// memory.
#pragma once

#include <array>

#include "fabric/channel.h"
#include "transfer/byte_queue.h"

namespace sdp::transfer {

// The blocks that it still has at its end go with the channel.
class BlockQueue {
public:
    struct Run {
        ConstBytes bytes;
        bool in_block = false;
    };

    BlockQueue(fabric::Blocks& blocks, std::size_t block_bytes)
        : blocks_{blocks}, block_bytes_{block_bytes} {}

    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] std::size_t pieces() const { return count_; }
    // The last place is kept for plain bytes, which can always join those before them.
    [[nodiscard]] bool takes_block() const { return count_ + 1 < pieces_.size(); }
    ByteQueue& plain() { return plain_; }
    [[nodiscard]] const ByteQueue& plain() const { return plain_; }

    // Copies up to `most` bytes into the last block, or a new one if `may_take`. Returns how many:
    // 0 if there is no such room, or `from` faults.
    std::size_t push_in_block(IoCursor& from, std::size_t most, bool may_take);
    // As ByteQueue's.
    [[nodiscard]] bool push(IoCursor& from, std::size_t count);
    [[nodiscard]] bool push(ConstBytes bytes);
    // Takes over a block in which `bytes` lie. takes_block() must hold.
    void adopt(std::byte* block, ConstBytes bytes);

    // The contiguous bytes that start `skip` bytes after the front.
    [[nodiscard]] Run at(std::size_t skip) const;
    // Copies from the front. Returns how many: fewer only if `to` faults.
    std::size_t copy(IoCursor& to, std::size_t count) const;
    void pop(std::size_t count);

private:
    struct Piece {
        std::byte* block = nullptr;  // null if the bytes are the next in `plain_`
        std::uint32_t start = 0, size = 0;
    };

    [[nodiscard]] std::size_t place(std::size_t index) const {
        return (first_ + index) % pieces_.size();
    }
    Piece& last() { return pieces_[place(count_ - 1)]; }
    void add(Piece piece);

    fabric::Blocks& blocks_;
    const std::size_t block_bytes_;
    ByteQueue plain_;
    std::size_t size_ = 0;
    std::size_t first_ = 0, count_ = 0;
    std::array<Piece, 64> pieces_;
};

}  // namespace sdp::transfer
