// Walking the pieces.
#include "transfer/block_queue.h"

namespace sdp::transfer {

void BlockQueue::add(Piece piece) {
    pieces_[place(count_++)] = piece;
    size_ += piece.size;
}

std::size_t BlockQueue::push_in_block(IoCursor& from, std::size_t most, bool may_take) {
    if (count_ > 0 && last().block != nullptr && last().start + last().size < block_bytes_) {
        Piece& piece = last();
        const std::size_t end = piece.start + piece.size;
        const std::size_t count = std::min(most, block_bytes_ - end);
        if (!from.gather(piece.block + end, count)) return 0;
        piece.size += static_cast<std::uint32_t>(count);
        size_ += count;
        return count;
    }
    std::byte* block = may_take && takes_block() ? blocks_.take_block() : nullptr;
    if (block == nullptr) return 0;
    const std::size_t count = std::min(most, block_bytes_);
    if (!from.gather(block, count)) {
        blocks_.give_back(block);
        return 0;
    }
    add({block, 0, static_cast<std::uint32_t>(count)});
    return count;
}

bool BlockQueue::push(IoCursor& from, std::size_t count) {
    if (!plain_.push(from, count)) return false;
    if (count == 0) return true;
    if (count_ == 0 || last().block != nullptr) add({});
    last().size += static_cast<std::uint32_t>(count);
    size_ += count;
    return true;
}

bool BlockQueue::push(ConstBytes bytes) {
    const iovec part = as_iovec(bytes);
    IoCursor from{&part, bytes.size()};
    return push(from, bytes.size());
}

void BlockQueue::adopt(std::byte* block, ConstBytes bytes) {
    add({block, static_cast<std::uint32_t>(bytes.data() - block),
         static_cast<std::uint32_t>(bytes.size())});
}

BlockQueue::Run BlockQueue::at(std::size_t skip) const {
    std::size_t plain_before = 0;
    for (std::size_t index = 0; index < count_; ++index) {
        const Piece& piece = pieces_[place(index)];
        if (skip >= piece.size) {
            skip -= piece.size;
            if (piece.block == nullptr) plain_before += piece.size;
        } else if (piece.block != nullptr) {
            return {{piece.block + piece.start + skip, piece.size - skip}, true};
        } else {
            const ConstBytes bytes = plain_.at(plain_before + skip);
            return {bytes.first(std::min(bytes.size(), piece.size - skip))};
        }
    }
    return {};
}

std::size_t BlockQueue::copy(IoCursor& to, std::size_t count) const {
    std::size_t done = 0;
    while (done < count) {
        const ConstBytes run = at(done).bytes;
        const std::size_t size = std::min(count - done, run.size());
        if (!to.scatter(run.data(), size)) break;
        done += size;
    }
    return done;
}

void BlockQueue::pop(std::size_t count) {
    size_ -= count;
    while (count > 0) {
        Piece& piece = pieces_[first_];
        const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(count, piece.size));
        count -= size;
        piece.size -= size;
        piece.start += size;
        if (piece.block == nullptr) plain_.pop(size);
        if (piece.size > 0) return;
        if (piece.block != nullptr) blocks_.give_back(piece.block);
        first_ = place(1);
        --count_;
    }
}

}  // namespace sdp::transfer
