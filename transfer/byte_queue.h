// A queue of bytes that grows on demand, in plain memory.
#pragma once

#include <bit>
#include <memory>
#include <new>

#include "os/io_cursor.h"
#include "os/memory_meter.h"

namespace sdp::transfer {

class ByteQueue {
public:
    [[nodiscard]] std::size_t size() const { return size_; }

    // How many of `count` more bytes max_memory allows. Up to `assured` in all, it has no say.
    [[nodiscard]] std::size_t affordable(std::size_t count, std::size_t assured) const {
        const std::size_t free = std::max(capacity_, assured) - size_;
        if (count <= free) return count;
        const std::size_t growth = std::bit_ceil(size_ + count) - capacity_;
        return os::buffer_memory.allows(growth, os::Need::more) ? count : free;
    }

    // False, with nothing taken, if memory has run out or `from` faults.
    [[nodiscard]] bool push(IoCursor& from, std::size_t count) {
        if (size_ + count > capacity_ && !grow(size_ + count)) return false;
        if (count == 0) return true;
        const std::size_t tail = (head_ + size_) & (capacity_ - 1);
        const std::size_t piece = std::min(count, capacity_ - tail);
        IoCursor rest = from;
        if (!rest.gather(&bytes_[tail], piece) || !rest.gather(&bytes_[0], count - piece)) {
            from.note_fault();
            return false;
        }
        from = rest;
        size_ += count;
        fullest_ = std::max(fullest_, size_);
        return true;
    }

    // The contiguous bytes that start `skip` bytes after the front.
    [[nodiscard]] ConstBytes at(std::size_t skip) const {
        if (skip >= size_) return {};
        const std::size_t start = (head_ + skip) & (capacity_ - 1);
        return {&bytes_[start], std::min(size_ - skip, capacity_ - start)};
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
    // The same if little has been in use since the last call.
    void trim_spare() {
        const std::size_t needed = std::exchange(fullest_, size_);
        if (oversized() && needed <= capacity_ / 4) grow(std::max(needed, size_));
    }

private:
    static constexpr std::size_t smallest = 4096;

    bool grow(std::size_t needed) {
        const std::size_t capacity = std::bit_ceil(std::max(needed, smallest));
        std::unique_ptr<std::byte[]> bytes{new (std::nothrow) std::byte[capacity]};
        if (!bytes) return false;
        const ConstBytes front = at(0);
        std::ranges::copy(at(front.size()), std::ranges::copy(front, bytes.get()).out);
        bytes_ = std::move(bytes);
        capacity_ = capacity;
        charge_.set(capacity);
        head_ = 0;
        return true;
    }

    std::unique_ptr<std::byte[]> bytes_;
    std::size_t capacity_ = 0;
    std::size_t head_ = 0;
    std::size_t size_ = 0;
    std::size_t fullest_ = 0;
    os::MemoryCharge charge_;
};

}  // namespace sdp::transfer
