// Messages on a queue pair, and its events. Only a completion says that anything has happened.
#include "fabric/verbs/verbs_channel.h"

#include <algorithm>

#include "fabric/verbs/host.h"

namespace sdp::fabric::verbs {
namespace {

// Pinning more at once gains nothing, and delays whatever queues behind the transfer.
constexpr std::size_t largest_region = 4 << 20;
constexpr std::size_t smallest_page = 4096;
// So many events for which nobody slept, each hard upon the last, are followed by a pause.
constexpr unsigned longest_burst = 4;
constexpr Duration pause_after_burst = std::chrono::milliseconds{1};
// How often a spinner is checked on, where it would otherwise get an event for each message.
constexpr Duration pause_for_spinner = std::chrono::milliseconds{16};
// More than an event itself sets off. A program may spin by calls that do not block.
constexpr unsigned looks_of_spinner = 16;

ibv_sge scatter_entry(ConstBytes bytes, std::uint32_t key) {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()),
            static_cast<std::uint32_t>(bytes.size()), key};
}

std::uint64_t events_of(Kit& kit) {
    return kit.pair.sent().events() + kit.pair.received().events();
}

}  // namespace

VerbsChannel::Entered::Entered(VerbsChannel& channel) : channel_{channel}, hold_{channel.lock_} {
    if (channel.kit_) channel.kit_->device->refresh_descriptors();
}

VerbsChannel::Entered::~Entered() {
    VerbsChannel& channel = channel_;
    channel.broken_ = channel.failed_;
    channel.unchecked_ = !channel.failed_ && channel.peer_beacon_ &&
                         (channel.probe_ ||
                          channel.arrived_ + channel.window_.posted() != channel.traffic_at_probe_);
    channel.counters_.receiver_not_ready = channel.receiver_not_ready_;
}

// --- Beginning and end ---

VerbsChannel::VerbsChannel(KitLoan kit, Duration patience)
    : patience_{patience},
      kit_{std::move(kit)},
      pool_{kit_->blocks},
      events_before_{events_of(*kit_)} {
    const Entered entered{*this};
    blocks_ = this;
    const std::size_t largest = kit_->device->largest_transfer(kit_->port);
    limits_ = {.max_message = Kit::message_bytes,
               .max_region = std::min({largest, largest_region, locked_memory_limit() / 4}),
               .receives = Kit::receives,
               .block_bytes = BlockPool::payload_bytes};
    counters_.registrations = kit_->registrations;
    window_.set_depth(kit_->depth);
    if (largest < BlockPool::block_bytes) fail();
    for (std::uint64_t number = 0; number < Kit::receives; ++number) post_receive(number, nullptr);
    arm_queues(Armed::solicited, Armed::no);
}

VerbsChannel::~VerbsChannel() {
    if (origin_.inherited()) {
        static_cast<void>(kit_.release());  // NOLINT(bugprone-unused-return-value)
        return;
    }
    const bool lends_buffer =
        read_.posted + write_.posted > 0 || exposed_[0].front() || exposed_[1].front();
    if (lends_buffer) disconnect();
    const Entered entered{*this};
    reap_sends();
    if (kit_ && (failed_ || window_.completed() > kit_->last_awaited)) kit_->last_awaited.reset();
}

void VerbsChannel::fail() {
    if (!std::exchange(failed_, true)) kit_->pair.halt();
}

void VerbsChannel::disconnect() {
    if (disconnected_) return;
    {
        const Entered entered{*this};
        fail();
        disconnected_ = true;
        read_.end();
        write_.end();
    }
    for (auto& all : exposed_) {
        for (Registration& registration : all) unregister(registration);
    }
    for (Transfer* transfer : {&read_, &write_}) {
        for (Registration& registration : transfer->registrations) unregister(registration);
    }
    kit_->hang_up();
    tend({}, false);
}

// --- Completions and events ---

void VerbsChannel::reap_receives() {
    if (failed_) return;
    // First, so that messages which came before the alarm still count. A peer's death does not
    // flush posted work on every device.
    const bool alarmed = kit_->alarmed;
    std::array<ibv_wc, Kit::receives> found;  // NOLINT(*-member-init): the device fills it
    const int count = kit_->pair.received().poll(found);
    for (const ibv_wc& completion : std::span{found}.first(std::max(count, 0))) {
        Receive& receive = receives_[arrived_ % Kit::receives];
        if (completion.status != IBV_WC_SUCCESS || completion.opcode != IBV_WC_RECV ||
            completion.wr_id != arrived_ || completion.byte_len == 0 ||
            completion.byte_len > (receive.large ? BlockPool::block_bytes : Kit::message_bytes)) {
            return fail();
        }
        receive.length = completion.byte_len;
        ++arrived_;
        ++signs_of_life_;
    }
    if (count < 0 || alarmed) fail();
}

void VerbsChannel::reap_sends() {
    if (failed_) return;
    std::array<ibv_wc, SendWindow::most_requests> found;  // NOLINT(*-member-init)
    const int count = kit_->pair.sent().poll(found);
    bool sound = count >= 0;
    for (const ibv_wc& completion : std::span{found}.first(std::max(count, 0))) {
        if (completion.status == IBV_WC_RNR_RETRY_EXC_ERR) ++receiver_not_ready_;
        sound = sound && completion.status == IBV_WC_SUCCESS;
        if (!sound) break;
        window_.complete(completion.wr_id);
        // siw completes a Send ahead of an earlier Read, so only a transfer's own completion
        // counts.
        for (Transfer* transfer : {&read_, &write_}) {
            if (!transfer->under_way() || transfer->numbers[transfer->done] != completion.wr_id)
                continue;
            ++transfer->done;
            ++signs_of_life_;
        }
        if (probe_ == completion.wr_id) {
            probe_.reset();
            probe_time_ = never;
        }
        if (std::exchange(wants_room_, false)) room_came_ = true;
    }
    if (sound) return;
    reap_receives();
    fail();
}

void VerbsChannel::arm_queues(Armed received, Armed sent) {
    if (!failed_ && !(kit_->pair.received().arm(received) && kit_->pair.sent().arm(sent))) fail();
}

// A Send's failure raises no event then, but the probe that follows any traffic finds it.
void VerbsChannel::arm(Side /*side*/, std::uint64_t /*bell*/) {
    const Entered entered{*this};
    has_sleeper_ = true;
    const bool awaits_send_queue = wants_room_ || read_.under_way() || write_.under_way();
    arm_queues(Armed::all, awaits_send_queue ? Armed::all : Armed::no);
}

bool VerbsChannel::await_message() {
    const Entered entered{*this};
    if (failed_ || muted_until_ || kit_->pair.received().is_armed(Armed::all)) return false;
    arm_queues(Armed::all, Armed::no);
    return true;
}

bool VerbsChannel::has_news(Side side) const {
    // Looking at a completion queue takes from it, though no caller can tell.
    auto& self = const_cast<VerbsChannel&>(*this);
    const ForeignCalls scope;
    const std::unique_lock hold{self.lock_, std::try_to_lock};
    if (!hold) return true;
    if (disconnected_) return false;
    self.looks_ = looks_of_spinner;
    kit_->device->refresh_descriptors();
    self.reap_receives();
    self.reap_sends();
    return failed_ || arrived_ != released_ || room_came_ ||
           ((side & readers) != 0 && read_.done > read_.seen) ||
           ((side & writers) != 0 && write_.done > write_.seen);
}

// Arms for what needs attention; or leaves that to a timer, where events would come in a flood.
Instant VerbsChannel::moderate_events(Instant now) {
    counters_.wakeups = events_of(*kit_) - events_before_;
    const bool had_event = std::exchange(events_tended_, counters_.wakeups) != counters_.wakeups;
    const bool had_sleeper = had_event && std::exchange(has_sleeper_, false);
    if (had_event && !had_sleeper) {
        const bool close = now - std::exchange(last_event_, now) < 2 * pause_after_burst;
        events_in_burst_ = close ? events_in_burst_ + 1 : 0;
        if (events_in_burst_ >= longest_burst) muted_until_ = now + pause_after_burst;
    }
    if (muted_until_ <= now) muted_until_.reset();
    const bool spinner_takes_all = std::exchange(looks_, 0) >= looks_of_spinner && !had_sleeper &&
                                   !kit_->device->arms_for_solicited;
    if (muted_until_) return *muted_until_;
    arm_queues(spinner_takes_all ? Armed::no : Armed::solicited,
               wants_room_ ? Armed::all : Armed::no);
    // The same instant for a while, so that calls meanwhile add no timers of their own.
    return spinner_takes_all ? now + pause_for_spinner - now.time_since_epoch() % pause_for_spinner
                             : never;
}

Instant VerbsChannel::tend(Instant now, bool expects_word) {
    KitLoan returned{nullptr, kit_.get_deleter()};  // after the unlock
    const Entered entered{*this};
    if (disconnected_ && kit_ && kit_->device->lost) returned = std::move(kit_);
    if (failed_) return never;
    reap_sends();
    reap_receives();
    if (peer_beacon_) watch_path(now, expects_word);
    return failed_ ? never : moderate_events(now);
}

// --- Sending ---

Bytes VerbsChannel::reserve(std::size_t header, std::size_t payload) {
    const Entered entered{*this};
    const std::size_t size = std::min(header + payload, Kit::message_bytes);
    if (!window_.place(size)) {
        submit();
        reap_sends();
    }
    if (!window_.place(size)) {
        arm_queues(Armed::no, Armed::all);
        reap_sends();
    }
    const std::optional<std::size_t> offset = window_.place(size);
    wants_room_ = !offset;
    if (!offset || failed_) return {};
    // An inline message lies in the ring too, since MANA ignores the flag and fetches it later.
    reserved_ = kit_->ring() + *offset;
    return {reserved_, size};
}

VerbsChannel::Request& VerbsChannel::add_request(ibv_wr_opcode opcode, ConstBytes local,
                                                 std::uint32_t key) {
    if (chained_ == chain_.size()) submit();
    Request& added = chain_[chained_];
    added.entries[0] = scatter_entry(local, key);
    added.request = {};
    added.request.opcode = opcode;
    added.request.sg_list = added.entries.data();
    added.request.num_sge = 1;
    if (chained_ > 0) chain_[chained_ - 1].request.next = &added.request;
    ++chained_;
    return added;
}

std::uint64_t VerbsChannel::seal(Request& added, std::size_t ring_bytes) {
    ibv_send_wr& request = added.request;
    if (window_.signal_due(ring_bytes)) request.send_flags |= IBV_SEND_SIGNALED;
    const bool signalled = (request.send_flags & IBV_SEND_SIGNALED) != 0;
    ++counters_.work_requests;
    if (signalled) ++counters_.signalled;
    return request.wr_id = window_.add(ring_bytes, signalled);
}

void VerbsChannel::submit() {
    if (std::exchange(chained_, 0) > 0 && !failed_ && !kit_->pair.post(chain_.front().request))
        fail();
}

// No Send is fenced: the protocol tells of a Read only after its completion.
void VerbsChannel::post(std::size_t header, std::size_t payload, Side /*wake*/) {
    const Entered entered{*this};
    const std::size_t size = header + payload;
    Request& added = add_request(IBV_WR_SEND, {reserved_, size}, kit_->buffers_key());
    unsigned& flags = added.request.send_flags;
    if (size <= kit_->pair.max_inline()) {
        flags |= IBV_SEND_INLINE;
        ++counters_.inline_sends;
    }
    if (std::exchange(solicits_, false)) flags |= IBV_SEND_SOLICITED;
    if (std::exchange(insists_, false)) {
        flags |= IBV_SEND_SIGNALED;
        kit_->last_awaited = window_.posted();
    }
    seal(added, size);
    submit();
}

void VerbsChannel::post_from_block(std::size_t header, ConstBytes payload) {
    const Entered entered{*this};
    Request& added = add_request(IBV_WR_SEND, {reserved_, header}, kit_->buffers_key());
    added.entries[1] = scatter_entry(payload, pool_->key_of(payload.data()));
    added.request.num_sge = 2;
    // siw lends an unsignalled Send's pages to TCP, where they outlive any later completion.
    if (header + payload.size() >= smallest_page && kit_->device->is_siw())
        added.request.send_flags |= IBV_SEND_SIGNALED;
    seal(added, header);
}

void VerbsChannel::ring_doorbell() {
    if (chained_ == 0) return;
    const Entered entered{*this};
    submit();
}

// --- Receiving ---

void VerbsChannel::post_receive(std::uint64_t number, std::byte* block) {
    Receive& receive = receives_[number % Kit::receives];
    receive = {.buffer = block != nullptr ? block : kit_->small_buffer(number),
               .large = block != nullptr};
    ibv_sge entry = receive.large
                        ? scatter_entry({block, BlockPool::block_bytes}, pool_->key_of(block))
                        : scatter_entry({receive.buffer, Kit::message_bytes}, kit_->buffers_key());
    ibv_recv_wr request{.wr_id = number, .next = nullptr, .sg_list = &entry, .num_sge = 1};
    if (!failed_ && !kit_->pair.post(request)) fail();
}

Message VerbsChannel::receive() {
    const Entered entered{*this};
    if (arrived_ == released_) {
        looks_ = std::min(looks_ + 1, looks_of_spinner);
        reap_sends();
        reap_receives();
    }
    room_came_ = false;
    if (arrived_ == released_ || disconnected_) return {};
    const Receive& receive = receives_[released_ % Kit::receives];
    return {.bytes = {receive.buffer, receive.length}};
}

void VerbsChannel::release() {
    const Receive& used = receives_[released_ % Kit::receives];
    std::byte* block = used.large ? used.buffer : nullptr;
    if (block == nullptr && large_receives_) block = take_block();
    if (block != nullptr && !large_receives_) give_back(std::exchange(block, nullptr));
    const Entered entered{*this};
    post_receive(released_++ + Kit::receives, block);
}

// --- Blocks ---

std::byte* VerbsChannel::take_block() {
    if (disconnected_) return nullptr;
    const ForeignCalls scope;
    kit_->device->refresh_descriptors();
    return pool_->take(counters_);
}

std::byte* VerbsChannel::keep_message() {
    Receive& receive = receives_[released_ % Kit::receives];
    std::byte* successor = receive.large ? take_block() : nullptr;
    return successor != nullptr ? std::exchange(receive.buffer, successor) : nullptr;
}

void VerbsChannel::trim() {
    if (disconnected_) return;
    kit_->device->refresh_descriptors();
    pool_->trim();
}

}  // namespace sdp::fabric::verbs
