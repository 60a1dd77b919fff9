// A channel's Reads and Writes: of the callers' buffers, and of the peer's beacon.
#include <algorithm>

#include "fabric/verbs/verbs_channel.h"

namespace sdp::fabric::verbs {
namespace {

// Registering this much takes about as long as sending it at 100 Gb/s.
constexpr std::size_t piece_bytes = 1 << 20;

Region region_of(const ibv_mr& registration) {
    return {.address = reinterpret_cast<std::uintptr_t>(registration.addr),
            .length = static_cast<std::uint32_t>(registration.length),
            .key = registration.rkey};
}

}  // namespace

// --- Registration ---

Registration VerbsChannel::register_buffer(ConstBytes buffer, unsigned access) {
    if (disconnected_) return nullptr;
    const ForeignCalls scope;
    kit_->device->refresh_descriptors();
    Registration registration = kit_->register_briefly(buffer, access);
    if (registration) {
        ++counters_.registrations;
        if (buffer.size() >= too_large_to_pin_) too_large_to_pin_ = 0;
    } else if (pinning_failure(errno) == Failure::locked_memory) {
        too_large_to_pin_ = std::max(too_large_to_pin_, buffer.size());
    }
    return registration;
}

void VerbsChannel::unregister(Registration& registration) {
    if (!registration) return;
    const ForeignCalls scope;
    kit_->device->refresh_descriptors();
    if (api.ibv_dereg_mr(registration.release()) == 0) return;
    // A key that cannot be revoked is made useless with the whole queue pair.
    const Entered entered{*this};
    fail();
    kit_->is_spoilt = true;
}

std::optional<Region> VerbsChannel::expose(Bytes buffer, Access access) {
    auto& all = exposed_[static_cast<std::size_t>(access)];
    Registration& exposed = all.front() ? all.back() : all.front();
    exposed = register_buffer(buffer, access == Access::remote_read
                                          ? IBV_ACCESS_REMOTE_READ
                                          : IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE);
    if (!exposed) return std::nullopt;
    return region_of(*exposed);
}

std::optional<std::size_t> VerbsChannel::revoke(Access access) {
    auto& all = exposed_[static_cast<std::size_t>(access)];
    unregister(all.front());
    std::swap(all.front(), all.back());
    return 0;
}

// --- Reads and Writes ---

std::uint64_t VerbsChannel::submit_transfer(ibv_wr_opcode opcode, ConstBytes local,
                                            std::uint32_t key, const Region& remote) {
    Request& added = add_request(opcode, local, key);
    added.request.send_flags = IBV_SEND_SIGNALED;
    added.request.wr.rdma = {.remote_addr = remote.address, .rkey = remote.key};
    const std::uint64_t number = seal(added, 0);
    submit();
    return number;
}

std::uint64_t VerbsChannel::read_one_byte(const Region& remote) {
    const ibv_mr& own = kit_->beacon();
    return submit_transfer(IBV_WR_RDMA_READ, {static_cast<std::byte*>(own.addr) + 1, 1}, own.lkey,
                           remote);
}

// If a later piece cannot be registered, the transfer is only shorter.
void VerbsChannel::start(Transfer& transfer, ibv_wr_opcode opcode, ConstBytes local,
                         const Region& remote) {
    if (disconnected_) return;
    const unsigned access = opcode == IBV_WR_RDMA_READ ? kit_->device->read_target_access() : 0;
    for (Registration& registration : transfer.registrations) {
        const ConstBytes rest = local.subspan(transfer.bytes);
        const ConstBytes piece = rest.first(std::min(rest.size(), piece_bytes));
        if (!piece.empty()) registration = register_buffer(piece, access);
        if (!registration) return;
        const Entered entered{*this};
        // A caller's last look may start one, after it has armed.
        if (has_sleeper_) arm_queues(Armed::no, Armed::all);
        transfer.numbers[transfer.posted++] =
            submit_transfer(opcode, piece, registration->lkey,
                            {.address = remote.address + transfer.bytes, .key = remote.key});
        transfer.bytes += piece.size();
    }
}

void VerbsChannel::start_read(const Region& remote, std::size_t offset, Bytes local,
                              bool /*may_lend*/) {
    const Region part{.address = remote.address + offset, .key = remote.key};
    start(read_, IBV_WR_RDMA_READ, local, part);
    // siw answers with pages that it lends to TCP, which may send them after their owner has failed
    // over and filled them anew. They are good only if its key still worked after they had come.
    if (read_.posted > 0 && kit_->device->is_siw()) read_.to_confirm = part;
}

void VerbsChannel::start_write(const Region& remote, ConstBytes local, bool /*may_lend*/) {
    start(write_, IBV_WR_RDMA_WRITE, local, remote);
}

Completion VerbsChannel::finish(Transfer& transfer) {
    Completion result;
    std::size_t over = 0;
    {
        const Entered entered{*this};
        reap_sends();
        over = transfer.seen = transfer.done;
        if (transfer.to_confirm && !transfer.under_way()) {
            if (has_sleeper_) arm_queues(Armed::no, Armed::all);
            transfer.numbers[transfer.posted++] = read_one_byte(*transfer.to_confirm);
            transfer.to_confirm.reset();
        }
        if (transfer.posted > 0 && !transfer.under_way()) {
            result = {.status = Completion::Status::done, .bytes = transfer.bytes};
        } else if (transfer.posted == 0 || failed_) {
            result = {.status = Completion::Status::refused};
        }
        if (result.status != Completion::Status::pending) {
            over = transfer.posted;
            transfer.end();
        }
    }
    over = std::min(over, transfer.registrations.size());
    for (Registration& registration : std::span{transfer.registrations}.first(over))
        unregister(registration);
    return result;
}

// --- The path ---

Region VerbsChannel::beacon() const { return region_of(kit_->beacon()); }

void VerbsChannel::watch_path(Instant now, bool expects_word) {
    const bool lives = std::exchange(signs_seen_, signs_of_life_) != signs_of_life_;
    if (probe_) {
        // It may wait behind much else.
        if (lives) probe_time_ = now + patience_;
        if (now >= probe_time_) fail();
    } else if (probe_time_ == never) {
        if (expects_word || arrived_ + window_.posted() != traffic_at_probe_)
            probe_time_ = now + probe_interval;
    } else if (now >= probe_time_) {
        probe_ = read_one_byte(*peer_beacon_);
        traffic_at_probe_ = arrived_ + window_.posted();
        probe_time_ = now + patience_;
    }
}

}  // namespace sdp::fabric::verbs
