// The sending half of a connection.
#include "transfer/source.h"

#include <algorithm>

namespace sdp::transfer {
namespace {

using fabric::Access;
using Status = fabric::Completion::Status;

// A forced mode waits far longer for each answer, so it must also give up for far longer.
constexpr std::uint32_t longest_backoff = 256;
constexpr std::uint32_t longest_forced_backoff = 1 << 20;

// A sink that has been inside one Read for this long has been stopped.
constexpr Duration longest_read = std::chrono::milliseconds{100};

constexpr Step blocked{Step::Kind::blocked};

}  // namespace

Source::Source(Link& link, ChosenCustody& custody, const Policy& policy)
    : link_{link},
      custody_{custody},
      zero_copy_threshold_{
          std::min(policy.threshold(Mode::srcavail), policy.threshold(Mode::sinkavail))},
      progress_comes_by_message_{custody->progress_comes_by_message()},
      policy_{policy},
      race_{policy},
      backoff_{policy.mode == Mode::automatic ? longest_backoff : longest_forced_backoff} {}

void Source::open(std::uint64_t tcp_bytes) {
    opened_ = true;
    seam_ = tcp_bytes;
    link_.send_control(Mid::seam, {.offset = tcp_bytes});
    if (policy_.mode == Mode::bcopy) change_mode(FlowMode::buffered);
    if (policy_.mode == Mode::sinkavail) change_mode(FlowMode::pipelined);
}

void Source::change_mode(FlowMode mode) {
    mode_ = mode;
    const auto code = static_cast<std::uint8_t>(static_cast<unsigned>(mode) << 4U);
    link_.send_control(Mid::mode_change, {.code = code});
}

// --- Room ---

void Source::set_window(std::size_t bytes, std::size_t ceiling) {
    // It fills 400 Gb/s for 20 µs, and more would only miss the cache.
    constexpr std::size_t most_grown = 1 << 20;
    ceiling_ = std::min(ceiling, most_grown);
    window_ = std::clamp(std::max(bytes, std::min(grown_, ceiling_)), min_window, max_window);
}

// Zero copy begins only once the sink has consumed all payload, so word of it tells that too.
void Source::note_all_consumed() {
    if (progress_comes_by_message_) note_consumed(accepted_);
}

void Source::note_consumed(std::uint64_t offset) {
    if (offset < consumed_ || offset > accepted_ - unsent()) return link_.fail(Fault::protocol);
    custody_.directly([&](auto& form) { form.forget(offset - consumed_); });
    consumed_ = offset;
}

std::size_t Source::outstanding() {
    if (stopped_) return accepted_ - consumed_;
    if (const auto seen = custody_.directly([](auto& form) { return form.look_at_consumed(); })) {
        note_consumed(*seen);
        // That look has used up the news for which another writer may be spinning.
        if (consumed_ >= awaited_) {
            awaited_ = nothing_awaited;
            link_.note_event();
        }
    }
    return accepted_ - consumed_;
}

std::size_t Source::room(std::size_t wanted) {
    if (accepted_ - consumed_ + wanted <= window_) [[likely]]
        return wanted;
    if (window_ < ceiling_ && consumed_ - consumed_at_growth_ >= window_) {
        consumed_at_growth_ = consumed_;
        window_ = grown_ = std::min(2 * window_, ceiling_);
        link_.note_event();
    }
    return std::min(wanted, window_ - std::min(outstanding(), window_));
}

// Like TCP, wake a writer only for a third of the buffer, so that it does not wake for every read.
void Source::await_room(std::size_t wanted) {
    const std::uint64_t end = accepted_ + std::min(wanted, window_ / 3);
    awaited_ = end - std::min<std::uint64_t>(end, window_);
    // The lane can fill before the window does. Then every read may be the one that frees a block.
    if (awaited_ <= consumed_) awaited_ = std::min(consumed_ + 1, accepted_);
    custody_.directly([this](auto& form) { form.await_consumed(awaited_); });
}

bool Source::writable() {
    use_up_news_of_room();
    if (owner_ != nullptr || stopped_) return false;
    const std::size_t wanted = window_ / 3;
    if (room(wanted) == wanted && custody_.directly([](auto& form) { return form.has_room(); })) {
        return true;
    }
    await_room(wanted);
    return false;
}

// --- BCopy ---

void Source::count_payload_messages(std::uint32_t count) {
    advert_.payloads_since += count;
    // The first ends the SinkAvail.
    if (held_ && count > 0) {
        held_.reset();
        --count;
    }
    non_discards_ += count;
}

// True if it should be called again.
[[gnu::always_inline]] inline bool Source::copy_some(SendCall& call, std::size_t most) {
    const std::size_t allowed = room(most);
    const Custody::Accepted taken =
        custody_.directly([&](auto& form) { return form.accept(call.bytes, allowed, !held_); });
    count_payload_messages(taken.messages);
    accepted_ += taken.bytes;
    if (opened_) tally_.bcopy += taken.bytes;
    pump();
    return taken.takes_more;
}

Step Source::send_copy(SendCall& call) {
    if (stopped_) [[unlikely]]
        return blocked;
    while (copy_some(call, call.bytes.remaining())) continue;
    if (call.bytes.empty()) [[likely]]
        return {};
    await_room(window_);
    return blocked;
}

void Source::pump_slowly() {
    if (writing_) poll_write();
    if (stopped_) {
        // The sink ends its SinkAvail when it hears of the stop, so a Write must be over by then.
        if (!writing_) custody_->conclude_source(closing_, peer_stopped_);
    } else if (opened_) {
        count_payload_messages(custody_.directly([](auto& form) { return form.send_unsent(); }));
    }
}

// --- Choosing ---

// A forced mode also allows for work that it cannot see.
Duration Source::patience_for(std::size_t size, std::size_t backlog) const {
    const Duration usual = patience(policy_, size, backlog);
    if (policy_.mode != Mode::automatic) return usual + custody_->unseen_work(size + backlog);
    return progress_comes_by_message_ ? usual + pace_.allowance(size) : usual;
}

Step Source::send_large(SendCall& call, Instant now) {
    use_up_news_of_room();
    for (;;) {
        if (owner_ == &call) {
            if (!follow(call, now)) return {Step::Kind::waiting, call.patience};
        } else if (owner_ != nullptr) {
            return blocked;
        }
        if (call.bytes.empty()) return {};
        if (stopped_) return blocked;
        const std::optional<Step> step = try_zero_copy(call, now);
        if (step) return *step;
        if (owner_ == nullptr) return send_copy(call);
    }
}

bool Source::zero_copy_wins(Mode kind, std::size_t size, Instant now) {
    if (size < policy_.threshold(kind)) return false;
    if (!policy_.measures(kind)) return true;
    return race_.choose(size, now, [this] {
        return tally_.bcopy + tally_.srcavail + tally_.sinkavail - outstanding();
    });
}

// Either makes the call the owner, or says to wait, or does neither: then the bytes go by BCopy.
std::optional<Step> Source::try_zero_copy(SendCall& call, Instant now) {
    const std::size_t size = call.bytes.front().size();
    if (!opened_ || call.copy_only || size < zero_copy_threshold_ || mode_ == FlowMode::buffered ||
        !link_.channel().can_copy_directly()) {
        return std::nullopt;
    }
    if (mode_ == FlowMode::combined && !advert_.open &&
        (size >= policy_.threshold(Mode::sinkavail) || has_next_region(call))) {
        change_mode(FlowMode::pipelined);
    }
    // Both ends must know the first byte, for the sake of the mark.
    if (accepted_ == 0 && progress_comes_by_message_ && mode_ == FlowMode::pipelined) {
        if (policy_.mode == Mode::automatic || size == 1) return std::nullopt;
        copy_some(call, 1);
        if (accepted_ == 0) return std::nullopt;
    }
    const bool clear = unsent() == 0 && link_.clear_for_payload();
    if (held_ && clear) {
        // Across a network, a Write ends only when the sink's process has confirmed it.
        const bool may_write =
            call.may_wait || !progress_comes_by_message_ || policy_.mode != Mode::automatic;
        if (may_write && zero_copy_wins(Mode::sinkavail, size, now)) write_held(call);
        return std::nullopt;
    }
    if (!call.may_wait) return std::nullopt;
    const bool can_advertise = clear && !advert_.open;
    if (policy_.mode == Mode::automatic) {
        if (zero_copy_wins(Mode::srcavail, size, now) && can_advertise && !peer_advertises_ &&
            backoff_.ready()) {
            advertise(call, now);
        }
        return std::nullopt;
    }
    if (call.patience == never && !backoff_.ready()) {
        call.copy_only = true;
        return std::nullopt;
    }
    if (policy_.mode == Mode::srcavail && can_advertise) {
        if (!advertise(call, now)) call.copy_only = true;
        return std::nullopt;
    }
    // A forced mode waits for its chance: a SinkAvail, credits, or the end of an old cancel.
    if (call.patience == never) call.patience = now + patience_for(size, 0);
    custody_->end_message();
    if (now < call.patience) return Step{Step::Kind::waiting, call.patience};
    backoff_.failed();
    call.copy_only = true;
    return std::nullopt;
}

// --- SrcAvail ---

Bytes Source::region_at(const SendCall& call, std::size_t skip) const {
    IoCursor rest = call.bytes;
    rest.advance(skip);
    return rest.front().first(std::min(rest.front().size(), link_.channel().limits().max_region));
}

// Pipelined mode also lets the sink advertise, so a forced SrcAvail keeps out of it.
bool Source::has_next_region(const SendCall& call) const {
    return policy_.mode == Mode::automatic && call.may_wait &&
           region_at(call, region_at(call, 0).size()).size() >= policy_.threshold(Mode::srcavail);
}

bool Source::advertise(SendCall& call, Instant now) {
    fabric::Channel& channel = link_.channel();
    const Bytes buffer = region_at(call, 0);
    // In Combined mode the advertisement must carry some of the buffer, and not all of it.
    const std::size_t carried = mode_ == FlowMode::combined ? 1 : 0;
    if (buffer.size() <= carried || room(carried) < carried) return false;
    std::byte first{};
    if (!custody_->allows_srcavail() || !os::careful_copy(&first, buffer.data(), 1)) return false;
    const std::optional<fabric::Region> region = channel.expose(buffer, Access::remote_read);
    if (!region) {
        backoff_.failed();
        return false;
    }
    if (!link_.send_advert(Mid::srcavail, {.region = *region}, {&first, carried})) {
        channel.revoke(Access::remote_read);
        return false;
    }
    if (carried != 0) {
        custody_->accept_carried({&first, carried});
        count_payload_messages(1);
        accepted_ += carried;
        tally_.bcopy += carried;
    }
    advert_ = {.open = true,
               .exposed = true,
               .length = region->length,
               .carried = static_cast<std::uint32_t>(carried),
               .last_progress = now};
    owner_ = &call;
    moved_ = carried;
    call.patience = now + patience_for(buffer.size(), outstanding());
    ++tally_.adverts;
    return true;
}

// While the sink reads one region, the call's next is registered and advertised, so that the sink
// need not wait a round trip for it.
void Source::advertise_next(const SendCall& call) {
    if (mode_ != FlowMode::pipelined || advert_.next_length != 0 || advert_.complete || stopped_ ||
        !link_.clear_for_payload()) {
        return;
    }
    fabric::Channel& channel = link_.channel();
    const Bytes buffer = region_at(call, moved_ + advert_.length);
    advert_.complete = true;
    if (buffer.empty() || buffer.size() < policy_.threshold(Mode::srcavail)) return;
    if (!custody_->allows_srcavail()) return;
    const std::optional<fabric::Region> region = channel.expose(buffer, Access::remote_read);
    if (!region) return;
    // A revoke takes the oldest region, so this one stays exposed even if its message must wait.
    link_.send_control(Mid::next_srcavail, {.region = *region});
    advert_.next_length = region->length;
    advert_.complete = false;
    ++tally_.adverts;
}

// Makes the oldest region ours again, and counts what the sink took of it.
std::size_t Source::revoke_oldest(std::size_t most, std::size_t reported) {
    const std::size_t read = custody_->take_back(Access::remote_read, most, reported).value_or(0);
    moved_ += read;
    tally_.srcavail += read;
    return read;
}

void Source::withdraw() {
    if (!std::exchange(advert_.exposed, false)) return;
    const std::size_t size = advert_.length - advert_.carried;
    const bool all_read = revoke_oldest(size, advert_.reported) == size;
    if (advert_.next_length != 0) revoke_oldest(all_read ? advert_.next_length : 0, 0);
}

void Source::close_advert() {
    withdraw();
    advert_.open = false;
}

void Source::cancel() {
    if (!advert_.exposed) return;
    if (custody_->takes_back_unanswered()) withdraw();
    if (stopped_ || std::exchange(advert_.cancelled, true)) return;
    link_.send_control(Mid::srcavail_cancel);
    ++tally_.cancels;
}

void Source::on_peer_srcavail(bool held) {
    peer_advertises_ = held;
    if (held && policy_.mode == Mode::automatic) cancel();
}

void Source::on_read_report(std::uint32_t count) {
    const std::uint32_t left = advert_.length - advert_.carried - advert_.reported;
    if (!advert_.open || count > std::size_t{left} + advert_.next_length) {
        return link_.fail(Fault::protocol);
    }
    advert_.progress += count;
    if (count > 0) note_all_consumed();
    if (count >= left && advert_.next_length != 0) {
        const std::size_t size =
            std::exchange(advert_.length, std::exchange(advert_.next_length, 0));
        advert_.reported = 0;
        count -= left;
        if (advert_.exposed && revoke_oldest(size, size) != size)
            return link_.fail(Fault::protocol);
    }
    advert_.reported += count;
    if (advert_.carried + advert_.reported < advert_.length) return;
    if (!advert_.cancelled) backoff_.succeeded();
    close_advert();
}

// --- SinkAvail ---

void Source::on_sinkavail(const Body& body) {
    if (mode_ != FlowMode::pipelined || held_ || writing_ || body.region.length == 0) {
        return link_.fail(Fault::protocol);
    }
    // It crossed our SrcAvail, which the sink has therefore thrown away unanswered.
    if (advert_.open && body.count == non_discards_ - advert_.payloads_since) close_advert();
    if (body.count == non_discards_) {
        held_ = body.region;
    } else {
        --non_discards_;
    }
}

void Source::on_sinkavail_cancel() {
    if (writing_) {
        sink_cancelled_ = held_.has_value();
    } else if (held_) {
        held_.reset();
        link_.send_control(Mid::sink_cancel_ack);
    }
}

void Source::write_held(SendCall& call) {
    fabric::Channel& channel = link_.channel();
    const Bytes front = call.bytes.front();
    const std::size_t size =
        std::min({front.size(), std::size_t{held_->length}, channel.limits().max_region});
    owner_ = &call;
    moved_ = 0;
    writing_ = true;
    call.patience = never;
    channel.start_write(*held_, front.first(size), policy_.shared_copy);
}

void Source::poll_write() {
    if (!held_) return;
    const fabric::Completion completion = link_.channel().poll_write();
    if (completion.status == Status::pending) return;
    link_.note_event();
    if (completion.status == Status::done) {
        held_.reset();
        sink_cancelled_ = false;
        link_.send_control(Mid::rdma_wr_compl,
                           {.count = static_cast<std::uint32_t>(completion.bytes)});
        // If that message were lost, only the caller's buffer would have the bytes.
        if (!progress_comes_by_message_) return count_written(completion.bytes);
        unconfirmed_ = completion.bytes;
        return;
    }
    writing_ = false;
    // The Data that goes instead retires the advertisement.
    if (owner_ != nullptr) owner_->copy_only = true;
    if (std::exchange(sink_cancelled_, false)) on_sinkavail_cancel();
}

void Source::count_written(std::size_t count) {
    writing_ = false;
    moved_ += count;
    tally_.sinkavail += count;
    backoff_.succeeded();
}

void Source::on_write_confirmed() {
    if (!writing_ || held_) return link_.fail(Fault::protocol);
    if (!replay_known_) note_all_consumed();
    count_written(std::exchange(unconfirmed_, 0));
}

// --- The owner's wait ---

bool Source::follow(SendCall& call, Instant now) {
    const std::uint32_t progress = std::exchange(advert_.progress, 0);
    if (progress > 0) pace_.note(progress, now - std::exchange(advert_.last_progress, now));
    if (advert_.exposed && !advert_.cancelled) {
        advertise_next(call);
        const bool at_work = custody_->assist(Access::remote_read);
        if (progress > 0 || (at_work && now - advert_.last_progress < longest_read)) {
            call.patience = now + patience_for(advert_.length, 0);
        } else if (now >= call.patience) {
            cancel();
            backoff_.failed();
        }
    }
    if (advert_.cancelled && advert_.open) {
        call.copy_only = true;
        call.patience = never;
    }
    return give_back(call);
}

bool Source::give_back(SendCall& call) {
    if (writing_) poll_write();
    if (advert_.exposed || writing_) return false;
    call.bytes.advance(std::exchange(moved_, 0));
    call.patience = never;
    owner_ = nullptr;
    return true;
}

bool Source::settle(SendCall& call) {
    if (owner_ != &call) return true;
    cancel();
    return give_back(call);
}

// --- Messages ---

void Source::on_message(const Decoded& message) {
    if (message.header.mid == Mid::rdma_wr_ack) return on_write_confirmed();
    // A stop that needs no answer overtakes messages, which then no longer matter.
    if (replay_known_) return;
    if (message.header.mid == Mid::invite) {
        invited_ = true;
        return;
    }
    if (!opened_) return link_.fail(Fault::protocol);
    switch (message.header.mid) {
        case Mid::sinkavail:
            return on_sinkavail(message.body);
        case Mid::sinkavail_cancel:
            return on_sinkavail_cancel();
        case Mid::rdma_rd_compl:
            return on_read_report(message.body.count);
        case Mid::consumed:
            return note_consumed(message.body.offset);
        case Mid::send_sm:
            if (!advert_.open) return link_.fail(Fault::protocol);
            if (!advert_.cancelled) backoff_.failed();
            if (owner_ != nullptr && advert_.exposed) owner_->copy_only = true;
            return close_advert();
        case Mid::mode_change:
            if (mode_ != FlowMode::buffered || message.body.code != (from_sink | 0x10U)) break;
            mode_ = FlowMode::combined;
            return;
        default:
            break;
    }
    link_.fail(Fault::protocol);
}

}  // namespace sdp::transfer
