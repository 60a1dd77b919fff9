// One end of the protocol: a source and a sink over one channel.
#pragma once

#include "transfer/chosen_custody.h"
#include "transfer/link.h"
#include "transfer/sink.h"
#include "transfer/source.h"

namespace sdp::transfer {

// Calls are serialised by the owner. None blocks, and none reads a clock.
class Endpoint {
public:
    // Sends Hello if `speaks_first`, and else HelloAck. Neither end waits for the other's.
    Endpoint(fabric::Channel& channel, const Policy& policy, bool speaks_first,
             std::uint64_t tcp_receive_buffer);

    [[nodiscard]] bool greeted() const { return greeted_; }
    [[nodiscard]] std::uint64_t peer_receive_buffer() const { return peer_receive_buffer_; }
    [[nodiscard]] Fault fault() const { return link_.fault(); }
    [[nodiscard]] bool flushed() const { return link_.flushed(); }
    // Changes whenever any call has found something: a message, a completion, or room to send.
    [[nodiscard]] std::uint32_t events() const { return link_.events(); }

    // Takes in what has arrived, though no more once `enough` bytes are unread, and sends what is
    // due.
    void poll(std::size_t enough = ~std::size_t{0});

    Step send(SendCall& call, Instant now) {
        if (!source_.expects_messages() && !source_.needs_time(call) && link_.flushed()) {
            look_for_stops();
            const Step step = source_.send(call, now);
            // A caller that is to wait must take the messages in, or has_news() would stay true.
            if (step.kind == Step::Kind::done) [[likely]]
                return step;
        }
        poll();
        if (!sink_.holds_srcavail()) source_.on_peer_srcavail(false);
        const Step step = source_.send(call, now);
        if (!awaits_credits() || !link_.channel().await_message()) [[likely]]
            return step;
        poll();
        return step.kind == Step::Kind::done ? step : source_.send(call, now);
    }

    Step receive(ReceiveCall& call);

    // The commonest send and receive, compiled for one kind of channel with SharedBytes. Each moves
    // a single Data message, or declines and changes nothing.
    template <class Channel>
    [[gnu::always_inline]] bool send_quickly(Channel& channel, const IoCursor& bytes) {
        const std::size_t size = bytes.remaining();
        if (!source_.would_only_copy(size) || !link_.takes_at_once(size) ||
            (source_.expects_messages() && channel.watch().arrived())) {
            return false;
        }
        const auto write_header = [this, size](std::byte* at) {
            encode(at, link_.credits().stamp(Mid::data, bsdh_size + size));
        };
        if (!channel.post_whole(bsdh_size, write_header, bytes)) return false;
        source_.count_copied(size);
        return true;
    }
    // It declines a message that is shorter than `least`, or after which a read would go on.
    template <class Channel>
    [[gnu::always_inline]] std::size_t receive_quickly(Channel& channel, const IoCursor& bytes,
                                                       std::size_t least) {
        if (!sink_.idle()) return 0;
        const fabric::Message arrived = channel.lone_message(bytes.remaining());
        Bsdh header;
        if (arrived.payload < least || arrived.bytes.size() != bsdh_size + arrived.payload)
            return 0;
        decode(arrived.bytes.data(), header);
        if (header.mid != Mid::data || header.length != arrived.bytes.size() ||
            !link_.credits().accept(header) || !channel.consume_lone(arrived, bytes)) {
            return 0;
        }
        link_.credits().buffer_posted_again();
        sink_.count_copied(arrived.payload);
        return arrived.payload;
    }

    // The messages by which the owners prove that they belong together, from Claim to Report.
    // Only the latest of each kind is kept.
    void give_evidence(Mid mid, const Body& body) { link_.send_control(mid, body); }
    std::optional<Body> take_evidence(Mid mid) {
        Evidence& kept = evidence(mid);
        if (!std::exchange(kept.fresh, false)) return std::nullopt;
        return Body{.code = kept.code, .count = kept.count, .offset = kept.offset};
    }

    Source& source() { return source_; }
    Sink& sink() { return sink_; }
    [[nodiscard]] const Source& source() const { return source_; }
    [[nodiscard]] const Sink& sink() const { return sink_; }
    Custody& custody() { return *custody_; }

    // Whether the peer owes us word. If the path failed meanwhile, the peer might be unable to tell
    // us and yet be waiting for our replay, so the path must be watched.
    [[nodiscard]] bool expects_word() const {
        return !greeted_ || source_.expects_word() || (sink_.stopped() && !sink_.settled()) ||
               link_.has_more_to_send();
    }
    // Whether the channel has failed in a way that the stream outlives.
    [[nodiscard]] bool must_fail_over() const {
        return (fault() == Fault::channel || fault() == Fault::memory) &&
               !custody_->outlives_source();
    }
    // Ends the channel, and stops both directions without the peer's answers. False if the stream
    // cannot go on.
    bool fail_over();
    // TCP has bytes behind the seam. Either the channel has failed, or the peer will reset.
    void tell_doubt() { link_.send_control(Mid::doubt); }
    // Ends the channel now, and gives up on the peer's answers.
    void disconnect();
    // Before that, if the peer must not even read what TCP has brought it.
    void tell_abort() { link_.send_control(Mid::abort_conn); }
    // After both directions have stopped: whether the peer needs nothing more from this end.
    [[nodiscard]] bool done() const {
        return flushed() || fault() != Fault::none || custody_->outlives_source();
    }
    // Whether it holds more memory than a quiet connection needs.
    [[nodiscard]] bool wants_trim() const { return custody_->wants_trim(); }
    // Gives back what is not in use; or, if bytes have been copied in since the last call, what has
    // not been since then.
    void trim();

private:
    struct Evidence {
        std::uint64_t offset = 0;
        std::uint32_t count = 0;
        std::uint8_t code = 0;
        bool fresh = false;
    };

    Evidence& evidence(Mid mid) {
        return evidence_[static_cast<std::size_t>(mid) - static_cast<std::size_t>(Mid::claim)];
    }
    void look_for_stops() {
        if (const auto stops = custody_.directly([](auto& form) { return form.new_stops(); }))
            [[unlikely]]
            follow_stops(*stops);
    }
    [[nodiscard]] bool awaits_credits() {
        return custody_.directly([](auto& form) { return form.awaits_credits(); });
    }
    [[nodiscard]] std::uint8_t version() const {
        return custody_->outlives_source() ? protocol_version : network_protocol_version;
    }
    void take_in(std::size_t enough);
    void follow_stops(Custody::Stops stops);
    void take(const fabric::Message& arrived);
    void dispatch(const Decoded& message);
    void on_greeting(const Decoded& message);

    Link link_;
    ChosenCustody custody_;
    Source source_;
    Sink sink_;
    bool greeted_ = false;
    std::uint64_t peer_receive_buffer_ = 0;
    std::uint64_t copied_at_last_trim_ = 0;
    std::array<Evidence, 4> evidence_{};
};

}  // namespace sdp::transfer
