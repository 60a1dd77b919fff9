// The receiving half of a connection.
#include "transfer/sink.h"

#include <algorithm>

namespace sdp::transfer {
namespace {

using fabric::Access;
using Reading = Custody::Reading;
using Status = fabric::Completion::Status;

constexpr std::uint32_t longest_loan_backoff = 1024;
// A loan that goes unused has still cost its registration, which is the time of some fifty reads.
constexpr std::uint32_t longest_registered_loan_backoff = 16 << 10;
// The source learns of progress this often, so that its patience does not run out on a slow reader.
constexpr std::uint32_t report_bytes = 64 << 10;
// A reader may take a header or two before the body; one that goes on so is better served by BCopy.
constexpr std::size_t small_read = 16 << 10;
constexpr std::uint32_t most_small_reads = 2;

}  // namespace

Sink::Sink(Link& link, ChosenCustody& custody, const Policy& policy)
    : link_{link},
      custody_{custody},
      policy_{policy},
      backoff_{policy.registers ? longest_registered_loan_backoff : longest_loan_backoff} {}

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
    const Custody::Arrived arrived = custody_.directly([&](auto& form) {
        const bool next_in_line = waiting_reader_ != nullptr && unread_ == 0 && owner_ == nullptr;
        return form.on_payload(payload, next_in_line ? &waiting_reader_->bytes : nullptr, stopped_);
    });
    count_consumed(arrived.delivered);
    unread_ += arrived.kept;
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

void Sink::count_consumed(std::size_t count) {
    consumed_ += count;
    tally_.bcopy += count;
}

void Sink::take_payload(ReceiveCall& call, Reading reading) {
    std::size_t count = std::min(unread_, call.bytes.remaining());
    if (count == 0) return;
    if (call.peek) reading = Reading::peek;
    IoCursor* to = call.discard ? nullptr : &call.bytes;
    count = custody_.directly([&](auto& form) { return form.read(to, count, reading); });
    if (call.discard) call.bytes.advance(count);
    if (call.peek) return;
    unread_ -= count;
    count_consumed(count);
}

Step Sink::receive(ReceiveCall& call) {
    if (owner_ != nullptr) [[unlikely]] {
        if (owner_ == &call && loan_.exposed) custody_->assist(Access::remote_write);
        // Bytes that are in the owner's buffer come first in the stream, so it must take them
        // first.
        if (owner_ == &call ? !give_back(call) : reading_ || moved_ > 0) {
            return {loan_.open && loan_.exposed ? Step::Kind::blocked : Step::Kind::waiting};
        }
    }
    if (stopped_) [[unlikely]]
        return {call.bytes.empty() ? Step::Kind::done : Step::Kind::blocked};
    take_payload(call, Reading::consume);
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
    loan_.crossed = loan_.open && policy_.registers && policy_.mode == Mode::automatic;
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

void Sink::forget_advert() {
    if (advert_.length != 0 && !reading_) drop_advert();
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
    if (!custody_->allows_sinkavail()) return;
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
    if (!loan_.exposed || (loan_.open && !custody_->takes_back_unanswered())) return;
    const std::optional<std::size_t> written =
        custody_->take_back(Access::remote_write, loan_.length, loan_.reported);
    if (!written) return;
    loan_.exposed = false;
    moved_ += *written;
    tally_.sinkavail += *written;
    if (*written == 0) return;
    last_size_ = *written;
    owner_->lent = !loan_.crossed;
    loan_.crossed ? backoff_.failed() : backoff_.succeeded();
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
    custody_->stop_sink(closing);
    pump_slowly();
}

void Sink::on_peer_stop() {
    stopped_ = peer_stopped_ = true;
    pump_slowly();
}

// A message follows the source's last Write, so it also ends our SinkAvail.
void Sink::on_stop_message() {
    loan_.open = false;
    on_peer_stop();
}

void Sink::pump_slowly() {
    if (reading_) poll_read();
    if (!stopped_) return;
    reclaim();
    if (reading_) return;
    if (custody_->sink_must_conclude()) {
        drop_advert();
        unread_ = 0;
        custody_->conclude_sink(peer_stopped_);
    }
    advert_ = {};
}

void Sink::skip_leftovers(std::size_t count) {
    count = custody_->read(nullptr, std::min(count, unread_), Reading::consume_despite_stop);
    unread_ -= count;
    consumed_ += count;
}

void Sink::receive_leftovers(ReceiveCall& call) {
    take_payload(call, Reading::consume_despite_stop);
}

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
    if (mid == Mid::report_step) return custody_->set_report_step(message.body.count);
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
            if (custody_->progress_comes_by_message()) link_.send_control(Mid::rdma_wr_ack);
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
