// Checks arriving messages, and hands each to the half that it concerns.
#include "transfer/endpoint.h"

namespace sdp::transfer {
namespace {

// More than any fabric can hold, so only a peer that never stops sending control messages meets it.
constexpr int most_messages_per_poll = 1 << 17;
constexpr std::size_t smallest_private_buffer = 64;

}  // namespace

Endpoint::Endpoint(fabric::Channel& channel, const Policy& policy, bool speaks_first,
                   std::uint64_t tcp_receive_buffer)
    : link_{channel},
      custody_{link_},
      source_{link_, custody_, policy},
      sink_{link_, custody_, policy} {
    link_.send_control(speaks_first ? Mid::hello : Mid::hello_ack,
                       {.code = version(),
                        .count = static_cast<std::uint32_t>(channel.limits().max_message),
                        .offset = tcp_receive_buffer});
}

void Endpoint::poll(std::size_t enough) {
    take_in(enough);
    // The credits may ride on a message that is left unread, or that raised no event.
    if (awaits_credits() && (link_.channel().await_message() || sink_.unread() >= enough))
        [[unlikely]]
        take_in(~std::size_t{0});
}

[[gnu::always_inline]] inline void Endpoint::take_in(std::size_t enough) {
    fabric::Channel& channel = link_.channel();
    look_for_stops();
    for (int taken = 0; taken < most_messages_per_poll && link_.fault() == Fault::none; ++taken) {
        // A stopped sink gives its readers nothing, so for them no amount is enough.
        if (sink_.unread() >= enough && !sink_.stopped()) break;
        const fabric::Message arrived = channel.receive();
        if (arrived.bytes.empty()) {
            if (channel.broken()) [[unlikely]]
                link_.fail(Fault::channel);
            break;
        }
        take(arrived);
        link_.note_event();
    }
    link_.flush();
    sink_.pump();
    source_.pump();
}

void Endpoint::follow_stops(Custody::Stops stops) {
    if (stops.outbound) source_.stop(false);
    if (stops.inbound) sink_.on_peer_stop();
    link_.note_event();
}

void Endpoint::take(const fabric::Message& arrived) {
    if (arrived.continuation) return sink_.on_continuation(arrived.payload);
    Decoded message;
    if (!custody_.directly([&](auto& form) { return form.admit(arrived, message); }) ||
        !link_.credits().accept(message.header)) [[unlikely]] {
        return link_.fail(Fault::protocol);
    }
    if (!greeted_) [[unlikely]] {
        on_greeting(message);
    } else if (message.header.mid != Mid::data) {
        dispatch(message);
    } else if (!message.payload.empty()) {
        sink_.on_payload(message.payload);
    }
    link_.channel().release();
    link_.credits().buffer_posted_again();
    custody_.directly([](auto& form) { form.on_release(); });
}

void Endpoint::on_greeting(const Decoded& message) {
    const Mid mid = message.header.mid;
    if (mid != Mid::hello && mid != Mid::hello_ack) return link_.fail(Fault::protocol);
    if (message.body.code >> 4U != version() >> 4U) return link_.fail(Fault::version);
    if (message.body.count < smallest_private_buffer) return link_.fail(Fault::protocol);
    link_.limit_message_size(message.body.count);
    peer_receive_buffer_ = std::min<std::uint64_t>(message.body.offset, max_window);
    greeted_ = true;
}

void Endpoint::dispatch(const Decoded& message) {
    const bool sent_by_sink = (message.body.code & from_sink) != 0;
    switch (message.header.mid) {
        case Mid::invite:
        case Mid::sinkavail:
        case Mid::sinkavail_cancel:
        case Mid::rdma_rd_compl:
        case Mid::rdma_wr_ack:
        case Mid::send_sm:
        case Mid::consumed:
            return source_.on_message(message);
        case Mid::mode_change:
            return sent_by_sink ? source_.on_message(message) : sink_.on_message(message);
        case Mid::srcavail:
        case Mid::next_srcavail:
            sink_.on_message(message);
            return source_.on_peer_srcavail(sink_.holds_srcavail());
        case Mid::disconn:
        case Mid::susp_comm:
        case Mid::susp_comm_ack:
            return sent_by_sink ? source_.on_peer_stop(message.body.offset)
                                : sink_.on_stop_message();
        case Mid::ch_rcv_buf:
            return link_.use_up_large_buffers();
        case Mid::ch_rcv_buf_ack:
            return;
        case Mid::claim:
        case Mid::verdict:
        case Mid::question:
        case Mid::report:
            evidence(message.header.mid) = {message.body.offset, message.body.count,
                                            message.body.code, true};
            return;
        case Mid::abort_conn:
            return link_.fail(Fault::aborted);
        case Mid::doubt:
            // The channel works, so those bytes were written behind the library's back.
            tell_abort();
            return link_.fail(Fault::protocol);
        default:
            return sink_.on_message(message);
    }
}

bool Endpoint::fail_over() {
    link_.fail(Fault::channel);
    link_.channel().disconnect();
    sink_.on_stop_message();
    return source_.fail_over();
}

void Endpoint::disconnect() {
    source_.stop(false);
    sink_.stop(false);
    link_.disconnect();
    source_.abort();
    sink_.abort();
}

void Endpoint::trim() {
    const std::uint64_t copied = custody_->copied_in(source_.tally().bcopy, sink_.tally().bcopy);
    // A replay reads the bytes where they lie.
    const bool replaying = source_.stopped() && source_.replay_left() > 0;
    const bool idle = std::exchange(copied_at_last_trim_, copied) == copied;
    if (!replaying) idle ? custody_->trim() : custody_->trim_spare();
}

Step Endpoint::receive(ReceiveCall& call) {
    if (!call.peek && !call.discard) sink_.set_waiting_reader(&call);
    poll(call.bytes.remaining());
    sink_.set_waiting_reader(nullptr);
    const Step step = sink_.receive(call);
    // A stop that came since the poll has kept from the call what was there already.
    if (step.kind == Step::Kind::blocked) look_for_stops();
    return step;
}

}  // namespace sdp::transfer
