// Sending messages in order, within credits, over one channel.
#pragma once

#include <array>

#include "fabric/channel.h"
#include "transfer/credits.h"
#include "transfer/wire.h"

namespace sdp::transfer {

enum class Fault : std::uint8_t { none, protocol, version, channel, memory, aborted, disconnected };

class Link {
public:
    explicit Link(fabric::Channel& channel)
        : channel_{channel}, credits_{channel.limits().receives} {}

    [[nodiscard]] fabric::Channel& channel() const { return channel_; }
    Credits& credits() { return credits_; }

    // The first fault stays.
    void fail(Fault fault) {
        if (fault_ == Fault::none) fault_ = fault;
    }
    void disconnect() {
        channel_.disconnect();
        fault_ = Fault::disconnected;
    }
    [[nodiscard]] Fault fault() const { return fault_; }

    // Counts whatever may let a waiting caller go on, since another caller may be the one to see
    // it.
    void note_event() { ++events_; }
    [[nodiscard]] std::uint32_t events() const { return events_; }

    void limit_message_size(std::size_t size) { max_message_ = std::min(max_message_, size); }

    // For a quick send: whether this much payload could go now, in one message.
    [[nodiscard]] bool takes_at_once(std::size_t size) const {
        return queued_ == 0 && size <= max_message_ - bsdh_size;
    }
    // Sends Data with up to `most` bytes. Returns how many; 0 if there is no room now, or `from`
    // faults.
    std::size_t send_data(IoCursor& from, std::size_t most) {
        if (!clear_for_payload()) return 0;
        const Bytes space = channel_.reserve(bsdh_size, std::min(most, max_message_ - bsdh_size));
        if (space.empty()) return 0;
        const std::size_t payload = space.size() - bsdh_size;
        if (!from.gather(space.data() + bsdh_size, payload)) [[unlikely]]
            return 0;
        encode(space.data(), credits_.stamp(Mid::data, space.size()));
        channel_.post(bsdh_size, payload, fabric::readers);
        return payload;
    }

    // The same, with payload that `fill` puts in place and counts. Only for a channel with
    // SharedBytes, on which the message may be as large as the room that the channel has.
    template <class Fill>
    std::size_t send_filled(std::size_t most, Fill fill) {
        const Bytes space = clear_for_payload() ? channel_.reserve(bsdh_size, most) : Bytes{};
        const std::size_t payload = space.empty() ? 0 : fill(space.subspan(bsdh_size));
        if (payload == 0) return 0;
        encode(space.data(), credits_.stamp(Mid::data, bsdh_size + payload));
        channel_.post(bsdh_size, payload, fabric::readers);
        return payload;
    }

    // Sends Data from where the bytes lie, once the channel's doorbell is rung. Returns how many.
    std::size_t send_from_block(ConstBytes bytes);

    // Advertisements never queue: one goes now or not at all. `payload` is empty or one byte.
    bool send_advert(Mid mid, const Body& body, ConstBytes payload = {});
    // Goes now if it can, and else as soon as there is room, ahead of any payload.
    void send_control(Mid mid, const Body& body = {});

    // A private buffer cannot be taken back, so the peer has to use the large ones up.
    void ask_for_small_messages() {
        send_control(Mid::ch_rcv_buf, {.count = static_cast<std::uint32_t>(max_message_)});
    }
    void use_up_large_buffers();

    // Sends what is queued, and a credit update if one is due.
    void flush() {
        if (has_more_to_send() || advert_awaits_room_ || credits_.update_due()) [[unlikely]]
            flush_queue();
    }
    [[nodiscard]] bool flushed() const { return queued_ == 0; }
    [[nodiscard]] bool has_more_to_send() const { return (queued_ | blanks_) != 0; }
    [[nodiscard]] bool clear_for_payload() const {
        return queued_ == 0 && credits_.allow(CreditsNeeded::payload);
    }

private:
    struct Control {
        Mid mid = Mid::data;
        Body body;
    };
    // An honest exchange leaves at most one of each kind waiting.
    static constexpr std::size_t max_queued = 16;

    bool transmit(Mid mid, const Body& body, ConstBytes payload, CreditsNeeded needed);
    void flush_queue();
    void send_blanks();

    fabric::Channel& channel_;
    Credits credits_;
    std::size_t max_message_ = channel_.limits().max_message;
    Fault fault_ = Fault::none;
    bool advert_awaits_room_ = false;  // in the send queue, where its caller may try again
    std::uint32_t events_ = 0;
    std::size_t queued_ = 0;
    std::size_t blanks_ = 0;  // empty messages that the peer has asked for
    std::array<Control, max_queued> queue_;
};

}  // namespace sdp::transfer
