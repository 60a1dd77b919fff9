// The accounts of a send queue and of the ring that holds its headers and small messages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace sdp::fabric::verbs {

// Work requests are numbered from 0. A completion frees its own request and all before it, so most
// need none of their own.
class SendWindow {
public:
    static constexpr std::uint32_t most_requests = 32;
    static constexpr std::size_t ring_bytes = 8 << 10;
    // Of one Read or Write.
    static constexpr std::uint32_t most_pieces = 4;
    // A Read, a Write and a probe always find a place.
    static constexpr std::uint32_t kept_for_transfers = 2 * most_pieces + 1;

    void set_depth(std::uint32_t depth) { sends_ = depth - kept_for_transfers; }

    // Where in the ring a Send of `size` bytes would go; nothing if it has to wait.
    [[nodiscard]] std::optional<std::size_t> place(std::size_t size) const {
        const std::uint64_t start = start_for(size);
        if (posted_ - completed_ >= sends_ || start + size - tail_ > ring_bytes) return {};
        return start % ring_bytes;
    }

    // Twice in each turn of the queue and four times in each of the ring: so one that is full
    // always holds a request that will complete, and is refilled before it runs dry.
    [[nodiscard]] bool signal_due(std::size_t size) const {
        return posted_ + 1 - signalled_ >= sends_ / 2 ||
               head_ + size - signalled_head_ >= ring_bytes / 4;
    }

    // Returns the request's number. `size` is what it takes of the ring.
    std::uint64_t add(std::size_t size, bool signalled) {
        head_ = start_for(size) + size;
        ends_[posted_ % most_requests] = head_;
        ++posted_;
        if (signalled) {
            signalled_ = posted_;
            signalled_head_ = head_;
        }
        return posted_ - 1;
    }

    void complete(std::uint64_t number) {
        if (number < completed_) return;
        completed_ = number + 1;
        tail_ = ends_[number % most_requests];
    }

    [[nodiscard]] std::uint64_t posted() const { return posted_; }
    [[nodiscard]] std::uint64_t completed() const { return completed_; }

private:
    // A message never wraps.
    [[nodiscard]] std::uint64_t start_for(std::size_t size) const {
        const std::size_t left = ring_bytes - head_ % ring_bytes;
        return size <= left ? head_ : head_ + left;
    }

    std::uint32_t sends_ = 0;
    std::uint64_t posted_ = 0, signalled_ = 0, completed_ = 0;
    std::uint64_t head_ = 0, signalled_head_ = 0, tail_ = 0;
    std::array<std::uint64_t, most_requests> ends_{};
};

}  // namespace sdp::fabric::verbs
