// The two queues, and the messages that tell of progress and stops.
#include "transfer/copied_custody.h"

#include <bit>

namespace sdp::transfer {
namespace {

// Copying so few bytes a second time costs less than pinning a block for them.
constexpr std::size_t tiny_write = 256;
// So many full private buffers within a tick ask for large ones.
constexpr std::uint32_t full_messages_to_grow = 32;
// Pinning again is slow, so it takes five idle seconds to give blocks up.
constexpr std::uint32_t idle_ticks_to_shrink = 20;

}  // namespace

CopiedCustody::CopiedCustody(Link& link, fabric::Blocks& blocks)
    : link_{link},
      blocks_{blocks},
      retained_{blocks, link.channel().limits().block_bytes},
      arrived_{blocks, link.channel().limits().block_bytes} {}

// --- The source ---

Custody::Accepted CopiedCustody::accept(IoCursor& from, std::size_t most, bool /*may_extend*/) {
    if (most == 0) return {};
    std::size_t count = retained_.push_in_block(from, most, most > tiny_write);
    const bool in_block = count > 0;
    if (!in_block && !from.faulted()) {
        count = retained_.plain().affordable(most, min_window);
        if (!retained_.push(from, count)) {
            if (retained_.size() == 0 && !from.faulted()) link_.fail(Fault::memory);
            return {};
        }
    }
    unsent_ += count;
    copied_ += count;
    return {.bytes = count, .takes_more = in_block && count < most};
}

void CopiedCustody::accept_carried(ConstBytes payload) {
    if (!first_sent_) first_sent_ = payload.front();
    if (!retained_.push(payload)) link_.fail(Fault::memory);
}

bool CopiedCustody::accept_doubtful(IoCursor from, std::size_t count) {
    return retained_.push(from, count);
}

std::uint32_t CopiedCustody::send_unsent() {
    std::uint32_t messages = 0;
    for (; unsent_ > 0; ++messages) {
        const BlockQueue::Run next = retained_.at(retained_.size() - unsent_);
        const iovec part = as_iovec(next.bytes);
        IoCursor from{&part, next.bytes.size()};
        const bool in_place = next.in_block && next.bytes.size() > tiny_write;
        const std::size_t sent =
            in_place ? link_.send_from_block(next.bytes) : link_.send_data(from, next.bytes.size());
        if (sent == 0) break;
        if (!first_sent_) first_sent_ = next.bytes.front();
        if (!in_place) copied_ += sent;
        unsent_ -= sent;
    }
    link_.channel().ring_doorbell();
    if (std::exchange(stalled_, unsent_ > 0) && !stalled_) link_.note_event();
    if (retained_.size() >= 8 * asked_step_) ask_for_reports();
    return messages;
}

// About four reports for what is outstanding: a writer that waits for a third of that never waits
// for one that is not yet due.
void CopiedCustody::ask_for_reports() {
    asked_step_ = std::bit_floor(std::max(retained_.size(), min_window)) / 4;
    link_.send_control(Mid::report_step, {.count = static_cast<std::uint32_t>(asked_step_)});
}

void CopiedCustody::await_consumed(std::uint64_t /*offset*/) {
    if (asked_step_ > std::max(retained_.size() / 3, first_step)) ask_for_reports();
}

void CopiedCustody::forget(std::size_t count) {
    retained_.pop(count);
    // A replay also takes bytes that were never sent.
    unsent_ = std::min(unsent_, retained_.size());
}

void CopiedCustody::conclude_source(bool closing, bool answering) {
    if (std::exchange(source_concluded_, true)) return;
    stalled_ = false;
    const Mid first = closing ? Mid::disconn : Mid::susp_comm;
    link_.send_control(answering ? Mid::susp_comm_ack : first);
}

// --- The sink ---

// A block for a few bytes is a waste, unless the reader is right behind.
bool CopiedCustody::keep_in_place(ConstBytes payload) {
    constexpr std::size_t few_pieces = 8;
    const bool worth_it = payload.size() >= link_.channel().limits().block_bytes / 4 ||
                          (payload.size() > tiny_write && arrived_.pieces() < few_pieces);
    std::byte* block = worth_it && arrived_.takes_block() ? blocks_.keep_message() : nullptr;
    if (block != nullptr) arrived_.adopt(block, payload);
    return block != nullptr;
}

Custody::Arrived CopiedCustody::on_payload(ConstBytes payload, IoCursor* reader,
                                           bool sink_stopped) {
    Arrived arrived;
    if (sink_stopped) return arrived;
    if (!first_received_) first_received_ = payload.front();
    if (payload.size() + bsdh_size == link_.channel().limits().max_message &&
        ++full_messages_ == full_messages_to_grow) {
        blocks_.use_large_receives(true);
    }
    const std::size_t wanted =
        reader != nullptr ? std::min(payload.size(), reader->remaining()) : 0;
    if (wanted > 0 && reader->scatter(payload.data(), wanted)) {
        arrived.delivered = wanted;
        count_consumed(wanted);
        payload = payload.subspan(wanted);
    }
    if (arrived_.size() + payload.size() > max_window) {
        link_.fail(Fault::protocol);
    } else if (payload.empty() || keep_in_place(payload)) {
        arrived.kept = payload.size();
    } else if (arrived_.push(payload)) {
        arrived.kept = payload.size();
        copied_ += payload.size();
    } else {
        link_.fail(Fault::memory);
    }
    return arrived;
}

std::size_t CopiedCustody::read(IoCursor* to, std::size_t count, Reading reading) {
    if (to != nullptr) count = arrived_.copy(*to, count);
    if (reading == Reading::peek) return count;
    arrived_.pop(count);
    count_consumed(count);
    return count;
}

// The first report goes at once, since a source that has had one marks its replay, and that is the
// quickest way for us to learn of a failure.
void CopiedCustody::count_consumed(std::size_t count) {
    consumed_ += count;
    copied_ += count;
    if (consumed_ - consumed_told_ >= (consumed_told_ == 0 ? 1 : step_)) report(false);
}

void CopiedCustody::report(bool urgently) {
    if (sink_concluded_ || std::exchange(consumed_told_, consumed_) == consumed_) return;
    link_.send_control(Mid::consumed,
                       {.code = static_cast<std::uint8_t>(urgently), .offset = consumed_});
}

void CopiedCustody::set_report_step(std::size_t bytes) {
    step_ = std::max(bytes, first_step);
    count_consumed(0);
}

void CopiedCustody::conclude_sink(bool answering) {
    sink_concluded_ = true;
    arrived_.pop(arrived_.size());
    link_.send_control(answering ? Mid::susp_comm_ack : Mid::susp_comm,
                       {.code = from_sink, .offset = consumed_});
}

// --- Both ---

// Across a network nothing shows that the sink is at work until its Read has ended, and the link
// may be slow.
Duration CopiedCustody::unseen_work(std::size_t bytes) const {
    constexpr std::size_t most_allowed_for = 2 << 20;
    constexpr Duration per_byte = std::chrono::microseconds{1};
    return per_byte * static_cast<long>(std::min(bytes, most_allowed_for));
}

std::optional<std::size_t> CopiedCustody::take_back(fabric::Access access, std::size_t /*most*/,
                                                    std::size_t reported) {
    link_.channel().revoke(access);
    return reported;
}

bool CopiedCustody::wants_trim() const {
    return retained_.plain().oversized() || arrived_.plain().oversized() || blocks_.has_blocks() ||
           (consumed_ != consumed_told_ && !sink_concluded_);
}

void CopiedCustody::trim_spare() {
    idle_ticks_ = full_messages_ = 0;
    retained_.plain().trim_spare();
    arrived_.plain().trim_spare();
}

void CopiedCustody::trim() {
    full_messages_ = 0;
    // So that an idle source lets go of its copies.
    report(true);
    retained_.plain().trim();
    arrived_.plain().trim();
    if (++idle_ticks_ < idle_ticks_to_shrink) return;
    if (blocks_.use_large_receives(false)) link_.ask_for_small_messages();
    blocks_.trim();
}

}  // namespace sdp::transfer
