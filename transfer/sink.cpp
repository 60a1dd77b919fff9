// The receiving half of a connection.
#include "transfer/sink.h"

#include <algorithm>

#include "transfer/source.h"

namespace sdp::transfer {
namespace {

using fabric::Access;
using Status = fabric::Completion::Status;

constexpr std::uint32_t longest_backoff = 1024;
// The source learns of progress this often, so that its patience does not run out on a slow reader.
constexpr std::uint32_t report_bytes = 64 << 10;
// A reader may take a header or two before the body; one that goes on so is better served by BCopy.
constexpr std::size_t small_read = 16 << 10;
constexpr std::uint32_t most_small_reads = 2;
// The smallest window must never wait for a report that is not yet due.
constexpr std::size_t consumed_report_bytes = min_window / 2;

}  // namespace

Sink::Sink(Link& link, const Policy& policy)
    : link_{link}, store_{link.store()}, policy_{policy}, backoff_{longest_backoff} {}

void Sink::invite() {
    invited_ = true;
    link_.send_control(Mid::invite);
}

// --- Payload ---

void Sink::accept_payload(ConstBytes payload) {
    if (loan_.open) [[unlikely]] {
        if (policy_.mode == Mode::automatic) backoff_.failed();
        close_loan();
    } else {
        ++non_discards_;
    }
    last_size_ = payload.size();
    promised_ = false;
    if (store_ == nullptr) return queue_payload(payload);
    unread_ += payload.size();
}

void Sink::on_unusual_payload(ConstBytes payload) {
    // Payload may follow a SrcAvail only once the source has taken that back.
    if (!seam_ || !advert_.cancelled) return link_.fail(Fault::protocol);
    accept_payload(payload);
}

void Sink::on_continuation(std::size_t count) {
    if (!seam_) return link_.fail(Fault::protocol);
    unread_ += count;
}

void Sink::queue_payload(ConstBytes payload) {
    if (stopped_) return;
    if (waiting_reader_ != nullptr && unread_ == 0 && owner_ == nullptr) {
        const std::size_t count = std::min(payload.size(), waiting_reader_->bytes.remaining());
        waiting_reader_->bytes.scatter(payload.data(), count);
        count_consumed(count);
        payload = payload.subspan(count);
    }
    if (unread_ + payload.size() > max_window) return link_.fail(Fault::protocol);
    if (!queue_.push(payload)) return link_.fail(Fault::memory);
    unread_ += payload.size();
}

void Sink::count_consumed(std::size_t count) {
    consumed_ += count;
    tally_.bcopy += count;
    if (store_ == nullptr && consumed_ - consumed_told_ >= consumed_report_bytes) {
        consumed_told_ = consumed_;
        link_.send_control(Mid::consumed, {.offset = consumed_});
    }
}

void Sink::take_payload(ReceiveCall& call, bool despite_stop) {
    std::size_t count = std::min(unread_, call.bytes.remaining());
    if (count == 0) return;
    if (store_ == nullptr) {
        if (!call.discard) queue_.copy(call.bytes, 0, count);
        if (!call.peek) queue_.pop(count);
    } else if (call.peek) {
        if (!call.discard) store_->peek(call.bytes, 0, count);
    } else {
        count = store_->consume(call.discard ? nullptr : &call.bytes, count, despite_stop);
    }
    // No poll would notice: it stops short while enough bytes seem to be unread.
    if (store_ != nullptr && link_.channel().broken()) [[unlikely]]
        link_.fail(Fault::channel);
    if (call.discard) call.bytes.advance(count);
    if (call.peek) return;
    unread_ -= count;
    count_consumed(count);
}

Step Sink::receive(ReceiveCall& call) {
    if (owner_ != nullptr) [[unlikely]] {
        if (owner_ == &call && loan_.exposed && store_ != nullptr) {
            store_->assist(Access::remote_write);
        }
        // Bytes that are in the owner's buffer come first in the stream, so it must take them
        // first.
        if (owner_ == &call ? !give_back(call) : reading_ || moved_ > 0) {
            return {loan_.open && loan_.exposed ? Step::Kind::blocked : Step::Kind::waiting};
        }
    }
    if (stopped_) [[unlikely]]
        return {call.bytes.empty() ? Step::Kind::done : Step::Kind::blocked};
    take_payload(call, false);
    if (call.bytes.empty()) return {};
    if (advert_.length == 0) [[likely]]
        return {Step::Kind::blocked};
    return receive_zero_copy(call);
}

// --- SrcAvail ---

void Sink::on_srcavail(const Decoded& message) {
    const fabric::Region& region = message.body.region;
    const std::size_t carried = message.payload.size();
    const bool carries_rightly = mode_ == FlowMode::combined ? carried > 0 : carried == 0;
    if (mode_ == FlowMode::buffered || !carries_rightly || carried >= region.length ||
        advert_.length != 0) {
        return link_.fail(Fault::protocol);
    }
    if (carried > 0) accept_payload(message.payload);
    // SinkAvail wins: the source withdraws this one when it sees ours.
    declined_ = loan_.open || stopped_;
    if (!declined_) hold_advert(region, carried);
}

// It continues the one before. If we declined that, the source withdraws this one as it hears so.
void Sink::on_next_srcavail(const fabric::Region& region) {
    if (mode_ != FlowMode::pipelined || region.length == 0 || advert_.next.length != 0 ||
        advert_.cancelled) {
        return link_.fail(Fault::protocol);
    }
    if (advert_.length != 0) {
        advert_.next = region;
        ++adverts_seen_;
        return;
    }
    declined_ = declined_ || loan_.open || stopped_;
    if (!declined_) hold_advert(region, 0);
}

void Sink::hold_advert(const fabric::Region& region, std::size_t carried) {
    advert_ = {
        .length = region.length, .offset = static_cast<std::uint32_t>(carried), .region = region};
    last_size_ = region.length;
    promised_ = false;
    ++adverts_seen_;
    if (policy_.mode == Mode::bcopy || !link_.channel().can_copy_directly()) drop_advert();
}

// Reports what was read, and leaves the rest to BCopy.
void Sink::drop_advert() {
    if (advert_.unreported > 0)
        link_.send_control(Mid::rdma_rd_compl, {.count = advert_.unreported});
    if (advert_.offset < advert_.length || advert_.next.length != 0) {
        link_.send_control(Mid::send_sm);
        declined_ = true;
        promised_ = unread_ == 0;
    }
    advert_ = {};
}

Step Sink::receive_zero_copy(ReceiveCall& call) {
    // A Read cannot be undone, so only a call that keeps its bytes may start one.
    if (call.peek || call.discard) {
        if (!reading_) drop_advert();
        return {Step::Kind::blocked};
    }
    while (advertised() > 0 && unread_ == 0 && owner_ == nullptr && !call.bytes.empty()) {
        start_read(call);
        if (!give_back(call)) return {Step::Kind::waiting};
    }
    return {call.bytes.empty() ? Step::Kind::done : Step::Kind::blocked};
}

void Sink::start_read(ReceiveCall& call) {
    fabric::Channel& channel = link_.channel();
    const Bytes front = call.bytes.front();
    const std::size_t left = advert_.length - advert_.offset;
    const std::size_t size = std::min({front.size(), left, channel.limits().max_region});
    if (size < small_read) ++advert_.small_reads;
    owner_ = &call;
    moved_ = 0;
    reading_ = true;
    channel.start_read(advert_.region, advert_.offset, front.first(size),
                       call.may_wait && policy_.shared_copy);
}

void Sink::poll_read() {
    const fabric::Completion completion = link_.channel().poll_read();
    if (completion.status == Status::pending) return;
    reading_ = false;
    link_.note_event();
    if (completion.status != Status::done) return drop_advert();
    const auto count = static_cast<std::uint32_t>(completion.bytes);
    moved_ += count;
    tally_.srcavail += count;
    advert_.offset += count;
    advert_.unreported += count;
    const bool nibbling = policy_.mode == Mode::automatic && advert_.small_reads > most_small_reads;
    if (advertised() == 0 || nibbling) {
        return drop_advert();
    }
    const bool finished = advert_.offset == advert_.length;
    if (finished || advert_.unreported >= report_bytes) {
        link_.send_control(Mid::rdma_rd_compl, {.count = std::exchange(advert_.unreported, 0)});
    }
    if (finished) advert_ = {.length = advert_.next.length, .region = advert_.next};
}

// --- SinkAvail ---

void Sink::consider_lending(ReceiveCall& call) {
    fabric::Channel& channel = link_.channel();
    Bytes buffer = call.bytes.front();
    if (!worth_lending(buffer.size()) || !call.may_wait || call.peek || call.discard) return;
    if (owner_ != nullptr || loan_.open || available() > 0 || stopped_) return;
    if (!channel.can_copy_directly() || !link_.clear_for_payload()) return;
    // The two ends could not agree on which top-up retired an advertisement.
    if (store_ != nullptr && (store_->receiving_open_message() || store_->congested())) return;
    if (policy_.mode == Mode::automatic &&
        (std::exchange(call.asked_to_lend, true) ? !call.lent : !backoff_.ready())) {
        return;
    }
    buffer = buffer.first(std::min(buffer.size(), channel.limits().max_region));
    const std::optional<fabric::Region> region = channel.expose(buffer, Access::remote_write);
    if (!region) return backoff_.failed();
    if (!link_.send_advert(Mid::sinkavail, {.count = non_discards_, .region = *region})) {
        channel.revoke(Access::remote_write);
        return;
    }
    loan_ = {.open = true, .exposed = true, .length = region->length};
    owner_ = &call;
    moved_ = 0;
    call.lent = false;
    ++tally_.adverts;
}

void Sink::close_loan() {
    loan_.open = false;
    reclaim();
}

// Makes the buffer ours again if the source is done with it, and counts what it wrote.
void Sink::reclaim() {
    if (!loan_.exposed || (store_ == nullptr && loan_.open)) return;
    const std::optional<std::size_t> counted = link_.channel().revoke(Access::remote_write);
    if (!counted) return;
    const std::size_t written =
        store_ != nullptr ? std::min<std::size_t>(*counted, loan_.length) : loan_.reported;
    loan_.exposed = false;
    moved_ += written;
    tally_.sinkavail += written;
    if (written == 0) return;
    last_size_ = written;
    owner_->lent = true;
    backoff_.succeeded();
}

// --- The owner's wait ---

bool Sink::give_back(ReceiveCall& call) {
    if (reading_) poll_read();
    if (!loan_.open) reclaim();
    if (reading_ || loan_.exposed) return false;
    call.bytes.advance(std::exchange(moved_, 0));
    owner_ = nullptr;
    return true;
}

bool Sink::settle(ReceiveCall& call) {
    if (owner_ != &call) return true;
    reclaim();
    const bool filled = !loan_.exposed && moved_ > 0;
    if (loan_.open && !filled && !stopped_ && !std::exchange(loan_.cancelled, true)) {
        link_.send_control(Mid::sinkavail_cancel);
        ++tally_.cancels;
    }
    return give_back(call);
}

// --- Hand-back ---

void Sink::stop(bool closing) {
    stopped_ = true;
    if (store_ != nullptr && !std::exchange(stop_told_, true)) {
        store_->stop_inbound(fabric::stopped_by_sink | (closing ? fabric::sink_closed : 0U));
    }
    pump_slowly();
}

void Sink::on_peer_stop() {
    stopped_ = peer_stopped_ = true;
    if (store_ == nullptr) loan_.open = false;
    pump_slowly();
}

void Sink::pump_slowly() {
    if (reading_) poll_read();
    if (!stopped_) return;
    reclaim();
    if (reading_) return;
    if (store_ != nullptr) {
        advert_ = {};
    } else if (!std::exchange(stop_told_, true)) {
        drop_advert();
        queue_.pop(std::exchange(unread_, 0));
        link_.send_control(peer_stopped_ ? Mid::susp_comm_ack : Mid::susp_comm,
                           {.code = from_sink, .offset = consumed_});
    }
}

void Sink::skip_leftovers(std::size_t count) {
    count = store_->consume(nullptr, std::min(count, unread_), true);
    unread_ -= count;
    consumed_ += count;
}

void Sink::receive_leftovers(ReceiveCall& call) { take_payload(call, true); }

// --- Messages ---

void Sink::on_mode_change(std::uint8_t code) {
    const auto mode = static_cast<FlowMode>((code >> 4U) & 7U);
    const bool allowed = mode_ == FlowMode::combined
                             ? mode == FlowMode::pipelined || mode == FlowMode::buffered
                             : mode_ == FlowMode::pipelined && mode == FlowMode::combined;
    if (!allowed || advert_.length != 0 || loan_.open) return link_.fail(Fault::protocol);
    mode_ = mode;
}

void Sink::on_message(const Decoded& message) {
    const Mid mid = message.header.mid;
    if (mid == Mid::seam && invited_ && !seam_) {
        seam_ = message.body.offset;
        return;
    }
    if (!seam_) return link_.fail(Fault::protocol);
    switch (mid) {
        case Mid::srcavail:
            return on_srcavail(message);
        case Mid::next_srcavail:
            return on_next_srcavail(message.body.region);
        case Mid::mode_change:
            return on_mode_change(message.body.code);
        case Mid::srcavail_cancel:
            if (advert_.length == 0) return;
            advert_.cancelled = true;
            if (!reading_) drop_advert();
            return;
        case Mid::rdma_wr_compl:
            if (!loan_.open || message.body.count > loan_.length) break;
            loan_.reported = message.body.count;
            return close_loan();
        case Mid::sink_cancel_ack:
            // The source may have answered just before it heard of, or told of, a stop.
            if (!stopped_ && (!loan_.open || !loan_.cancelled)) break;
            return close_loan();
        default:
            break;
    }
    link_.fail(Fault::protocol);
}

}  // namespace sdp::transfer
