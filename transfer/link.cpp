// Control messages and their queue.
#include "transfer/link.h"

#include <algorithm>

namespace sdp::transfer {
namespace {

fabric::Side whom_it_wakes(Mid mid) {
    switch (mid) {
        case Mid::data:  // only a credit update comes this way
        case Mid::send_sm:
        case Mid::rdma_rd_compl:
        case Mid::sinkavail:
        case Mid::sinkavail_cancel:
        case Mid::consumed:
        case Mid::rdma_wr_ack:
            return fabric::writers;
        case Mid::srcavail_cancel:
        case Mid::rdma_wr_compl:
        case Mid::sink_cancel_ack:
        case Mid::mode_change:
        case Mid::seam:
        case Mid::next_srcavail:
        case Mid::report_step:
            return fabric::readers;
        case Mid::srcavail:  // a writer that waits on its own must give way
        default:
            return fabric::both_sides;
    }
}

// The others matter only to a call of the peer's, which looks for them itself.
bool needs_attention(Mid mid, const Body& body) {
    switch (mid) {
        case Mid::consumed:
            return body.code != 0;
        case Mid::data:
        case Mid::srcavail:
        case Mid::next_srcavail:
        case Mid::sinkavail:
        case Mid::rdma_rd_compl:
        case Mid::rdma_wr_compl:
        case Mid::rdma_wr_ack:
        case Mid::mode_change:
            return false;
        default:
            return true;
    }
}

}  // namespace

bool Link::transmit(Mid mid, const Body& body, ConstBytes payload, CreditsNeeded needed) {
    if (!credits_.allow(needed)) return false;
    const std::size_t header = bsdh_size + body_size(mid);
    const Bytes space = channel_.reserve(header, payload.size());
    if (space.empty()) return false;
    encode(space.data() + bsdh_size, mid, body);
    std::copy(payload.begin(), payload.end(), space.data() + header);
    encode(space.data(), credits_.stamp(mid, space.size()));
    const fabric::Side wake = whom_it_wakes(mid);
    if (wake == fabric::both_sides && mid != Mid::srcavail) channel_.insist_on_next();
    // Without the peer's update, the next message that does need it would find no credit.
    if (needs_attention(mid, body) || !credits_.allow(CreditsNeeded::payload))
        channel_.solicit_next();
    channel_.post(header, payload.size(), wake);
    return true;
}

std::size_t Link::send_from_block(ConstBytes bytes) {
    const Bytes space = clear_for_payload() ? channel_.reserve(bsdh_size, 0) : Bytes{};
    if (space.empty()) return 0;
    const std::size_t most =
        credits_.next_is_large() ? channel_.limits().block_bytes : max_message_ - bsdh_size;
    bytes = bytes.first(std::min(bytes.size(), most));
    encode(space.data(), credits_.stamp(Mid::data, bsdh_size + bytes.size()));
    channel_.post_from_block(bsdh_size, bytes);
    return bytes.size();
}

void Link::use_up_large_buffers() {
    blanks_ = channel_.limits().receives + 1U;
    send_blanks();
}

// The last of them is the answer.
void Link::send_blanks() {
    while (blanks_ > 1 && transmit(Mid::data, {}, {}, CreditsNeeded::payload)) --blanks_;
    if (blanks_ != 1) return;
    blanks_ = 0;
    send_control(Mid::ch_rcv_buf_ack,
                 {.count = static_cast<std::uint32_t>(channel_.limits().max_message)});
}

bool Link::send_advert(Mid mid, const Body& body, ConstBytes payload) {
    const bool sent = queued_ == 0 && transmit(mid, body, payload, CreditsNeeded::payload);
    advert_awaits_room_ = !sent && channel_.limits().receives != 0;
    return sent;
}

void Link::send_control(Mid mid, const Body& body) {
    if (queued_ == 0 && transmit(mid, body, {}, CreditsNeeded::control)) return;
    for (Control& waiting : std::span{queue_}.first(queued_)) {
        if (waiting.mid != mid) continue;
        // Reports count bytes from the oldest advertisement on, so two that wait can be one.
        if (mid == Mid::rdma_rd_compl) {
            waiting.body.count += body.count;
            return;
        }
        if (mid == Mid::consumed || mid == Mid::report_step) {
            waiting.body = body;
            return;
        }
    }
    if (queued_ == max_queued) return fail(Fault::protocol);
    queue_[queued_++] = {mid, body};
}

void Link::flush_queue() {
    std::size_t sent = 0;
    while (sent < queued_ &&
           transmit(queue_[sent].mid, queue_[sent].body, {}, CreditsNeeded::control)) {
        ++sent;
    }
    if (sent > 0) std::copy(queue_.begin() + sent, queue_.begin() + queued_, queue_.begin());
    queued_ -= sent;
    if (sent > 0 && queued_ == 0) note_event();
    if (queued_ == 0) send_blanks();
    if (advert_awaits_room_ && !channel_.reserve(bsdh_size, 0).empty()) {
        advert_awaits_room_ = false;
        note_event();
    }
    if (credits_.update_due()) transmit(Mid::data, {}, {}, CreditsNeeded::update);
}

}  // namespace sdp::transfer
