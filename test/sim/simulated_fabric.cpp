// A fabric shaped like verbs, which takes every liberty that verbs allows, as its seed decides.
#include <array>
#include <deque>
#include <map>

#include "test/sim/pair.h"
#include "test/sim/random.h"

namespace sdp::sim {
namespace {

using fabric::Access;
using fabric::Completion;
using fabric::Region;
using fabric::Side;
using Status = Completion::Status;

// An RDMA transfer, cut into pieces that land in any order.
struct Transfer {
    struct Piece {
        std::size_t offset, size;
    };
    Region remote;  // the part that is read or written
    std::vector<std::byte> bytes;
    std::vector<Piece> pieces;  // still to land, from the back
};

// One direction's Sends and Writes, in the order of posting.
struct Packet {
    std::vector<std::byte> message;
    std::optional<Transfer> write;  // went just before the message
    ConstBytes payload{};           // in a block, and fetched only as the packet is delivered
    bool in_large_buffer = false;
};

class SimulatedChannel final : public fabric::Channel, fabric::Blocks {
public:
    SimulatedChannel(Random& random, const fabric::Limits& limits)
        : random_{random},
          send_queue_depth_{random.pick<std::size_t>({1, 2, 8, 64})},
          posted_receives_(limits.receives, false),
          refusal_odds_{random.pick<std::size_t>({0, 0, 1, 3})} {
        limits_ = limits;
        blocks_ = this;
    }
    void connect(SimulatedChannel& peer) { peer_ = &peer; }

    Bytes reserve(std::size_t header, std::size_t payload) override {
        if (sends_unreaped_ == send_queue_depth_) return {};
        expect(header + payload <= limits_.max_message, "a Send is larger than a private buffer");
        reserved_.resize(header + payload);
        return reserved_;
    }
    void post(std::size_t header, std::size_t payload, Side) override {
        expect(header + payload == reserved_.size(), "a Send differs from what was reserved");
        wire_.push_back({std::exchange(reserved_, {}), std::nullopt});
        if (unfetched_.empty()) wire_.back().write = std::exchange(last_write_, std::nullopt);
        ++sends_unreaped_;
        ++counters_.work_requests;
        unrung_ = 0;
    }
    void post_from_block(std::size_t header, ConstBytes payload) override {
        const std::size_t unrung = unrung_;
        post(header, 0, fabric::readers);
        wire_.back().payload = payload;
        unrung_ = unrung + 1;
    }
    void ring_doorbell() override { unrung_ = 0; }
    fabric::Message receive() override {
        sends_unreaped_ -= std::exchange(sends_completed_, 0);
        if (arrived_.empty() || broken_) return {};
        // Only this completion says that the Write before it is in memory.
        if (auto& write = arrived_.front().write) {
            while (!write->pieces.empty()) land(*write);
        }
        return {.bytes = arrived_.front().message};
    }
    void release() override {
        arrived_.pop_front();
        posted_receives_.push_back(large_receives_ && !random_.one_in(refusal_odds_));
    }

    std::byte* take_block() override {
        if (random_.one_in(refusal_odds_)) return nullptr;
        return lend(std::vector<std::byte>(limits_.block_bytes));
    }
    void give_back(std::byte* block) override {
        const auto lent = lent_.find(block);
        expect(lent != lent_.end(), "a block was given back that was not taken");
        std::ranges::fill(lent->second, std::byte{0xDB});
        // A stopped source may leave a Send under way.
        if (!wire_.empty()) spoilt_.push_back(std::move(lent->second));
        lent_.erase(lent);
        if (wire_.empty()) spoilt_.clear();
    }
    std::byte* keep_message() override {
        Packet& packet = arrived_.front();
        return packet.in_large_buffer && !random_.one_in(refusal_odds_)
                   ? lend(std::move(packet.message))
                   : nullptr;
    }
    bool use_large_receives(bool on) override { return std::exchange(large_receives_, on); }
    [[nodiscard]] bool last_receive_is_large() const override { return posted_receives_.back(); }
    [[nodiscard]] bool has_blocks() const override {
        return !lent_.empty() || std::ranges::count(posted_receives_, true) > 0;
    }
    void trim() override {}

    std::optional<Region> expose(Bytes buffer, Access access) override {
        expect(exposed(access).size() < (access == Access::remote_read ? fabric::most_readable : 1),
               "too many buffers of one kind are exposed");
        expect(buffer.size() <= limits_.max_region, "an exposed buffer is too large");
        ++counters_.registrations;
        return exposed(access).emplace_back(
            Region{.address = reinterpret_cast<std::uintptr_t>(buffer.data()),
                   .length = static_cast<std::uint32_t>(buffer.size()),
                   .key = ++last_key_});
    }
    std::optional<std::size_t> revoke(Access access) override {
        expect(!exposed(access).empty(), "nothing is exposed that could be revoked");
        exposed(access).pop_front();
        return 0;
    }

    void start_read(const Region& remote, std::size_t offset, Bytes local, bool) override {
        expect(!reading_, "two Reads are in flight");
        reading_ = cut(remote, offset, local.size());
        read_into_ = local;
    }
    void start_write(const Region& remote, ConstBytes local, bool) override {
        expect(write_.status != Status::pending && !last_write_, "two Writes are in flight");
        last_write_ = cut(remote, 0, local.size());
        unfetched_ = local;
        write_ = {};
    }
    Completion poll_read() override {
        if (broken_) return {.status = Status::refused};
        if (!reading_ || reading_->bytes.empty()) return {};
        while (!reading_->pieces.empty()) land_read_piece();
        reading_.reset();
        return {.status = Status::done, .bytes = read_into_.size()};
    }
    Completion poll_write() override {
        if (broken_) return {.status = Status::refused};
        write_unreaped_ = false;
        return write_;
    }
    [[nodiscard]] bool can_copy_directly() const override { return true; }

    void disconnect() override { broken_ = peer_->broken_ = true; }

    [[nodiscard]] bool has_news(Side) const override {
        return !arrived_.empty() || sends_completed_ > 0 || write_unreaped_ ||
               (reading_ && !reading_->bytes.empty());
    }
    // Like verbs, this fabric reports to a service thread, which asks has_news().
    void arm(Side, std::uint64_t) override {}
    std::atomic<std::uint32_t>& futex(Side) override { return futex_; }

    static constexpr unsigned kinds_of_step = 4;
    bool step(unsigned kind) {
        if (broken_) return false;
        switch (kind) {
            case 0:
                return deliver();
            case 1:
                return complete_send();
            case 2:
                return advance_read();
            default:
                return advance_write();
        }
    }

private:
    std::byte* lend(std::vector<std::byte> block) {
        std::byte* const start = block.data();
        lent_.emplace(start, std::move(block));
        return start;
    }

    std::deque<Region>& exposed(Access access) { return exposed_[static_cast<unsigned>(access)]; }

    std::byte* resolve(const Region& part, Access access) {
        const auto region = std::ranges::find(exposed(access), part.key, &Region::key);
        expect(region != exposed(access).end(), "a revoked key was used");
        expect(part.address >= region->address &&
                   part.address + part.length <= region->address + region->length,
               "a transfer leaves its region");
        return reinterpret_cast<std::byte*>(part.address);  // NOLINT(performance-no-int-to-ptr)
    }

    Transfer cut(const Region& remote, std::size_t offset, std::size_t size) {
        expect(size > 0 && size <= limits_.max_region, "a transfer is empty or too large");
        Transfer transfer;
        transfer.remote = {remote.address + offset, static_cast<std::uint32_t>(size), remote.key};
        for (std::size_t at = 0; at < size;) {
            const std::size_t piece = random_.between(1, size - at);
            transfer.pieces.push_back({at, piece});
            std::swap(transfer.pieces.back(),
                      transfer.pieces[random_.below(transfer.pieces.size())]);
            at += piece;
        }
        return transfer;
    }

    static void place(Transfer& transfer, std::byte* base) {
        const Transfer::Piece piece = transfer.pieces.back();
        transfer.pieces.pop_back();
        std::memcpy(base + piece.offset, &transfer.bytes[piece.offset], piece.size);
    }
    void land(Transfer& write) { place(write, resolve(write.remote, Access::remote_write)); }
    void land_read_piece() { place(*reading_, read_into_.data()); }

    bool deliver() {
        if (wire_.size() == unrung_) return false;
        std::optional<Transfer>& write = wire_.front().write;
        if (write && write->pieces.size() > 1 && !random_.one_in(4)) {
            peer_->land(*write);
            return true;
        }
        expect(!peer_->posted_receives_.empty(), "a Send found no receive");
        Packet& packet = wire_.front();
        packet.in_large_buffer = peer_->posted_receives_.front();
        peer_->posted_receives_.pop_front();
        expect(packet.in_large_buffer
                   ? packet.payload.size() <= limits_.block_bytes
                   : packet.message.size() + packet.payload.size() <= limits_.max_message,
               "a Send is larger than its private buffer");
        packet.message.insert(packet.message.end(), packet.payload.begin(), packet.payload.end());
        peer_->arrived_.push_back(std::move(wire_.front()));
        wire_.pop_front();
        return true;
    }

    // A sender's completion says nothing of delivery, so it may come while the Send is on the wire.
    bool complete_send() {
        if (sends_completed_ == sends_unreaped_) return false;
        sends_completed_ = random_.between(sends_completed_ + 1, sends_unreaped_);
        return true;
    }

    // The remote buffer must stay registered and unchanged up to the completion.
    bool advance_read() {
        if (!reading_ || !reading_->bytes.empty()) return false;
        const std::byte* from = peer_->resolve(reading_->remote, Access::remote_read);
        if (reading_->pieces.size() > 1 && !random_.one_in(4)) {
            const Transfer::Piece piece = reading_->pieces.back();
            reading_->pieces.pop_back();
            std::memcpy(&read_into_[piece.offset], from + piece.offset, piece.size);
        } else {
            reading_->bytes.assign(from, from + read_into_.size());
        }
        return true;
    }

    // The Write completes here as soon as its bytes are fetched, before any has landed.
    bool advance_write() {
        if (unfetched_.empty()) return false;
        last_write_->bytes.assign(unfetched_.begin(), unfetched_.end());
        write_ = {.status = Status::done, .bytes = std::exchange(unfetched_, {}).size()};
        write_unreaped_ = true;
        return true;
    }

    Random& random_;
    SimulatedChannel* peer_ = nullptr;
    const std::size_t send_queue_depth_;
    std::size_t sends_unreaped_ = 0;
    std::size_t sends_completed_ = 0;
    std::size_t unrung_ = 0;            // the last packets wait for the doorbell
    std::deque<bool> posted_receives_;  // whether each is large
    bool large_receives_ = false;
    const std::size_t refusal_odds_;  // for a block
    std::map<std::byte*, std::vector<std::byte>> lent_;
    std::vector<std::vector<std::byte>> spoilt_;
    std::vector<std::byte> reserved_;
    std::deque<Packet> wire_;
    std::deque<Packet> arrived_;

    std::array<std::deque<Region>, 2> exposed_;
    std::uint32_t last_key_ = 0;
    std::optional<Transfer> reading_;
    Bytes read_into_;
    std::optional<Transfer> last_write_;  // until a Send follows it
    ConstBytes unfetched_;
    Completion write_{.status = Status::done};
    bool write_unreaped_ = false;
    std::atomic<std::uint32_t> futex_{0};
};

fabric::Limits random_limits(Random& random) {
    const auto max_message = random.pick<std::size_t>({256, 1024, 2048, 32768});
    return {.max_message = max_message,
            .max_region = random.pick<std::size_t>({5000, 100'000, 8 << 20}),
            .receives = random.pick<std::uint16_t>({8, 8, 9, 16, 64}),
            .block_bytes = std::min<std::size_t>(max_message << random.between(1, 5), 64 << 10)};
}

class SimulatedPair final : public Pair {
public:
    explicit SimulatedPair(std::uint64_t seed)
        : random_{~seed},
          limits_{random_limits(random_)},
          first_{random_, limits_},
          second_{random_, limits_} {
        first_.connect(second_);
        second_.connect(first_);
        for (std::size_t& odds : odds_) odds = random_.pick<std::size_t>({1, 1, 3, 20});
    }

    SimulatedChannel& end(unsigned index) override { return index == 0 ? first_ : second_; }

    // Some kinds of step are slow throughout a run, and happen mostly when nothing else can.
    bool step() override {
        const std::size_t start = random_.below(odds_.size());
        for (const bool choosy : {true, false}) {
            for (std::size_t i = 0; i < odds_.size(); ++i) {
                const auto choice = static_cast<unsigned>((start + i) % odds_.size());
                if (choosy && !random_.one_in(odds_[choice])) continue;
                if (end(choice % 2).step(choice / 2)) return true;
            }
        }
        return false;
    }

private:
    Random random_;
    fabric::Limits limits_;
    SimulatedChannel first_;
    SimulatedChannel second_;
    std::array<std::size_t, 2 * SimulatedChannel::kinds_of_step> odds_{};
};

}  // namespace

std::unique_ptr<Pair> connect_simulated(std::uint64_t seed) {
    return std::make_unique<SimulatedPair>(seed);
}

}  // namespace sdp::sim
