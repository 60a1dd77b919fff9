// What the tap does besides passing calls on.
#include "test/sim/tap.h"

#include "test/sim/shm_pair.h"

namespace sdp::sim {

using transfer::Mid;

Tap::Tap(Channel& inner, Random& random, std::size_t refusal_odds, Crossings& crossings)
    : inner_{inner}, random_{random}, refusal_odds_{refusal_odds}, crossings_{crossings} {
    limits_ = inner.limits();
    shared_bytes_ = inner.shared_bytes();
    blocks_ = inner.blocks();
}

void Tap::note_sent(Mid mid, bool counts) {
    if (counts) last_sent_[mid] = sent_.size();
    sent_.push_back({mid, counts, received_});
}

bool Tap::send_quickly(transfer::Endpoint& endpoint, IoCursor& bytes) {
    if (!sim::send_quickly(endpoint, inner_, bytes)) return false;
    note_sent(Mid::data, true);
    return true;
}

bool Tap::receive_quickly(transfer::Endpoint& endpoint, IoCursor& bytes) {
    if (!sim::receive_quickly(endpoint, inner_, bytes)) return false;
    note_crossings(peer_->sent_[received_++]);
    return true;
}

void Tap::post(std::size_t header, std::size_t payload, fabric::Side wake) {
    preempt_();
    const auto mid = static_cast<Mid>(reserved_[0]);
    note_sent(mid, mid != Mid::data || payload > 0);
    inner_.post(header, payload, wake);
    preempt_();
}

void Tap::post_from_block(std::size_t header, ConstBytes payload) {
    note_sent(Mid::data, true);
    inner_.post_from_block(header, payload);
    preempt_();
}

fabric::Message Tap::receive() {
    const fabric::Message message = inner_.receive();
    broken_ = inner_.broken();
    if (!message.bytes.empty() && !message.continuation) {
        expect(received_ < peer_->sent_.size(), "a message arrived that was never sent");
        note_crossings(peer_->sent_[received_++]);
    }
    return message;
}

void Tap::note_crossings(const Sent& arrived) {
    if (!arrived.counts) return;
    for (const auto& [mid, index] : last_sent_) {
        if (index >= arrived.received_before) ++crossings_[{mid, arrived.mid}];
    }
}

std::optional<fabric::Region> Tap::expose(Bytes buffer, fabric::Access access) {
    if (random_.one_in(refusal_odds_)) return std::nullopt;
    const std::optional<fabric::Region> region = inner_.expose(buffer, access);
    if (region) ++exposed_[static_cast<unsigned>(access)];
    return region;
}

std::optional<std::size_t> Tap::revoke(fabric::Access access) {
    preempt_();
    const std::optional<std::size_t> moved = inner_.revoke(access);
    if (moved) --exposed_[static_cast<unsigned>(access)];
    return moved;
}

void Tap::start_read(const fabric::Region& remote, std::size_t offset, Bytes local, bool may_lend) {
    preempt_();
    read_refused_ = random_.one_in(refusal_odds_);
    if (!read_refused_) inner_.start_read(remote, offset, local, may_lend);
}

void Tap::start_write(const fabric::Region& remote, ConstBytes local, bool may_lend) {
    preempt_();
    write_refused_ = random_.one_in(refusal_odds_);
    if (!write_refused_) inner_.start_write(remote, local, may_lend);
}

}  // namespace sdp::sim
