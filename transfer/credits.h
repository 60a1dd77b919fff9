// Sequence numbers, and the credits that follow from them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "transfer/wire.h"

namespace sdp::transfer {

// The reserve lets completions, cancels and credits through when payload is blocked both ways.
enum class CreditsNeeded : std::uint8_t { update = 1, control = 2, payload = 3 };

class Credits {
public:
    // Fewer private buffers than this would make credit updates answer each other for ever.
    static constexpr std::uint16_t fewest_receives = 8;

    // With no receives, room is the fabric's business and only the sequence is kept.
    explicit Credits(std::uint16_t receives) : receives_{receives} {}

    [[nodiscard]] bool allow(CreditsNeeded needed) const {
        return receives_ == 0 || in_hand_ >= static_cast<std::int32_t>(needed);
    }

    // Whether the peer's buffer for the next message is a large one.
    [[nodiscard]] bool next_is_large() const { return in_hand_ <= peer_large_; }

    // Each buffer is posted again before its message is acknowledged, so Bufs never varies.
    Bsdh stamp(Mid mid, std::size_t length) {
        if (receives_ != 0) --in_hand_;
        last_reported_ = last_received_;
        return {.mid = mid,
                .bufs = receives_,
                .length = static_cast<std::uint32_t>(length),
                .sequence = ++last_sent_,
                .acknowledged = last_received_,
                .large = own_large_};
    }

    // False if the message is out of sequence, or acknowledges what was never sent.
    [[nodiscard]] bool accept(const Bsdh& header) {
        const auto in_flight = static_cast<std::int32_t>(last_sent_ - header.acknowledged);
        if (header.sequence != last_received_ + 1) return false;
        if (receives_ == 0) return true;
        if (in_flight < 0 || header.bufs < fewest_receives) return false;
        in_hand_ = header.bufs - in_flight;
        peer_large_ = header.large;
        return true;
    }

    void buffer_posted_again() { ++last_received_; }
    void note_buffer_size(bool large) {
        own_large_ =
            large ? static_cast<std::uint8_t>(std::min<int>(own_large_ + 1, receives_)) : 0;
    }

    // Half the buffers per update: the updates that updates cause die out at once.
    [[nodiscard]] bool update_due() const {
        return receives_ != 0 && last_received_ - last_reported_ >= receives_ / 2U;
    }

private:
    static constexpr std::uint32_t before_hello = ~std::uint32_t{0};

    std::uint16_t receives_;
    std::uint8_t own_large_ = 0, peer_large_ = 0;
    std::int32_t in_hand_ = fewest_receives;
    std::uint32_t last_sent_ = before_hello;
    std::uint32_t last_received_ = before_hello;
    std::uint32_t last_reported_ = before_hello;
};

}  // namespace sdp::transfer
