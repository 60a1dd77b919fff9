// One end of the protocol: a source and a sink over one channel.
#pragma once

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
    // Changes whenever poll() has found something.
    [[nodiscard]] std::uint32_t events() const { return events_; }

    // Takes in what has arrived, though no more once `enough` bytes are unread, and sends what is
    // due.
    void poll(std::size_t enough = ~std::size_t{0});

    Step send(SendCall& call, Instant now) {
        if (source_.expects_messages() || source_.needs_time(call) || !link_.flushed()) {
            poll();
        } else {
            look_for_stops();
        }
        return source_.send(call, now);
    }

    Step receive(ReceiveCall& call);

    Source& source() { return source_; }
    Sink& sink() { return sink_; }

private:
    void look_for_stops() {
        if (link_.store() != nullptr && link_.store()->stops_changed()) [[unlikely]]
            follow_stops();
    }
    void follow_stops();
    void take(const fabric::Message& arrived);
    void dispatch(const Decoded& message);
    void on_greeting(const Decoded& message);

    Link link_;
    Source source_;
    Sink sink_;
    std::uint32_t events_ = 0;
    bool greeted_ = false;
    std::uint64_t peer_receive_buffer_ = 0;
};

}  // namespace sdp::transfer
