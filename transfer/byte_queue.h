// A queue of bytes that grows on demand, for fabrics that keep none themselves.
#pragma once

#include <bit>
#include <memory>
#include <new>

#include "os/io_cursor.h"

namespace sdp::transfer {

class ByteQueue {
public:
    [[nodiscard]] std::size_t size() const { return size_; }

    // False, with nothing taken, if memory has run out.
    [[nodiscard]] bool push(IoCursor& from, std::size_t count) {
        if (size_ + count > capacity_ && !grow(size_ + count)) return false;
        while (count > 0) {
            const std::size_t tail = (head_ + size_) & (capacity_ - 1);
            const std::size_t piece = std::min(count, capacity_ - tail);
            from.gather(&bytes_[tail], piece);
            size_ += piece;
            count -= piece;
        }
        return true;
    }
    [[nodiscard]] bool push(ConstBytes bytes) {
        const iovec part = as_iovec(bytes);
        IoCursor from{&part, bytes.size()};
        return push(from, bytes.size());
    }

    // The contiguous bytes that start `skip` bytes after the front.
    [[nodiscard]] ConstBytes at(std::size_t skip) const {
        if (skip >= size_) return {};
        const std::size_t start = (head_ + skip) & (capacity_ - 1);
        return {&bytes_[start], std::min(size_ - skip, capacity_ - start)};
    }

    void copy(IoCursor& to, std::size_t skip, std::size_t count) const {
        while (count > 0) {
            const ConstBytes piece = at(skip).first(std::min(count, at(skip).size()));
            to.scatter(piece.data(), piece.size());
            skip += piece.size();
            count -= piece.size();
        }
    }

    void pop(std::size_t count) {
        size_ -= count;
        head_ = size_ == 0 ? 0 : (head_ + count) & (capacity_ - 1);
    }

    [[nodiscard]] bool oversized() const { return capacity_ > smallest; }
    // Gives memory back if little of it is in use.
    void trim() {
        if (oversized() && size_ <= capacity_ / 4) grow(size_);
    }

private:
    static constexpr std::size_t smallest = 4096;

    bool grow(std::size_t needed) {
        const std::size_t capacity = std::bit_ceil(std::max(needed, smallest));
        std::unique_ptr<std::byte[]> bytes{new (std::nothrow) std::byte[capacity]};
        if (!bytes) return false;
        const iovec part{bytes.get(), size_};
        IoCursor to{&part, size_};
        copy(to, 0, size_);
        bytes_ = std::move(bytes);
        capacity_ = capacity;
        head_ = 0;
        return true;
    }

    std::unique_ptr<std::byte[]> bytes_;
    std::size_t capacity_ = 0;
    std::size_t head_ = 0;
    std::size_t size_ = 0;
};

}  // namespace sdp::transfer
