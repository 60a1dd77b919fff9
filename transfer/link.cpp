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
            return fabric::writers;
        case Mid::srcavail_cancel:
        case Mid::rdma_wr_compl:
        case Mid::sink_cancel_ack:
        case Mid::mode_change:
        case Mid::seam:
        case Mid::next_srcavail:
            return fabric::readers;
        case Mid::srcavail:  // a writer that waits on its own must give way
        default:
            return fabric::both_sides;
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
    channel_.post(header, payload.size(), wake);
    return true;
}

bool Link::send_advert(Mid mid, const Body& body, ConstBytes payload) {
    return queued_ == 0 && transmit(mid, body, payload, CreditsNeeded::payload);
}

void Link::send_control(Mid mid, const Body& body) {
    if (queued_ == 0 && transmit(mid, body, {}, CreditsNeeded::control)) return;
    for (Control& waiting : std::span{queue_}.first(queued_)) {
        // Reports count bytes from the oldest advertisement on, so two that wait can be one.
        if (waiting.mid == mid && (mid == Mid::rdma_rd_compl || mid == Mid::consumed)) {
            waiting.body.count += body.count;
            waiting.body.offset = body.offset;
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
    if (credits_.update_due()) transmit(Mid::data, {}, {}, CreditsNeeded::update);
}

}  // namespace sdp::transfer
