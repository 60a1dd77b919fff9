// The simulated RDMA fabric, with the wake-ups of verbs, and a failure that an end hears of late,
// or only once it sends.
#include <deque>

#include "test/stream/medium.h"

namespace sdp::sim {
namespace {

using fabric::Access;
using fabric::Completion;
using fabric::Region;
using Status = Completion::Status;

bool overlap(ConstBytes one, ConstBytes other) {
    const std::less<const std::byte*> before;
    return !one.empty() && before(one.data(), other.data() + other.size()) &&
           before(other.data(), one.data() + one.size());
}

class RdmaChannel final : public fabric::Channel {
public:
    // `cut` is shared with the peer, and says that nothing crosses any more.
    RdmaChannel(fabric::Channel& inner, Process& process, bool& cut)
        : inner_{inner}, process_{process}, cut_{cut} {
        limits_ = inner.limits();
        blocks_ = inner.blocks();
    }
    void connect(RdmaChannel& peer) { peer_ = &peer; }

    Bytes reserve(std::size_t header, std::size_t payload) override {
        const Bytes space = failed_ ? Bytes{} : inner_.reserve(header, payload);
        wants_room_ = space.empty();
        return space;
    }
    void post(std::size_t header, std::size_t payload, fabric::Side wake) override {
        inner_.post(header, payload, wake);
        note_posted();
        if (std::exchange(solicits_, false)) peer_->solicited_ = peer_->coming_;
    }
    void solicit_next() override { solicits_ = true; }
    void post_from_block(std::size_t header, ConstBytes payload) override {
        inner_.post_from_block(header, payload);
        note_posted();
    }
    void ring_doorbell() override { inner_.ring_doorbell(); }
    bool await_message() override { return !failed_ && !std::exchange(armed_, true); }
    fabric::Message receive() override {
        const fabric::Message message = disconnected_ ? fabric::Message{} : inner_.receive();
        broken_ = failed_;
        return message;
    }
    void release() override {
        inner_.release();
        ++released_;
    }

    std::optional<Region> expose(Bytes buffer, Access access) override {
        if (failed_) return std::nullopt;
        exposed(access).emplace_back(buffer);
        return inner_.expose(buffer, access);
    }
    std::optional<std::size_t> revoke(Access access) override {
        if (disconnected_) return 0;
        exposed(access).pop_front();
        return inner_.revoke(access);
    }
    void start_read(const Region& remote, std::size_t offset, Bytes local, bool lend) override {
        reading_ = local;
        notices = true;
        if (!failed_) inner_.start_read(remote, offset, local, lend);
    }
    void start_write(const Region& remote, ConstBytes local, bool lend) override {
        writing_ = local;
        notices = true;
        if (!failed_) inner_.start_write(remote, local, lend);
    }
    Completion poll_read() override { return reap(reading_, &Channel::poll_read); }
    Completion poll_write() override { return reap(writing_, &Channel::poll_write); }
    [[nodiscard]] bool can_copy_directly() const override { return true; }

    void disconnect() override {
        cut_ = failed_ = broken_ = disconnected_ = true;
        for (auto& buffers : exposed_) buffers.clear();
        reading_ = writing_ = {};
    }

    [[nodiscard]] bool has_news(fabric::Side side) const override {
        return !disconnected_ && (failed_ || inner_.has_news(side));
    }
    void arm(fabric::Side /*side*/, std::uint64_t /*bell*/) override { armed_ = true; }
    std::atomic<std::uint32_t>& futex(fabric::Side side) override { return inner_.futex(side); }

    void raise_event() {
        if (!inner_.has_news(fabric::both_sides)) return;
        if (std::exchange(armed_, false) || wants_room_ || released_ < solicited_)
            process_.service_rung = true;
    }
    bool hear_of_failure() {
        if (!(notices || expects_word) || std::exchange(failed_, true)) return false;
        process_.service_rung = true;
        return true;
    }
    [[nodiscard]] bool reaches(ConstBytes buffer) const {
        const auto hits = [buffer](ConstBytes other) { return overlap(other, buffer); };
        return hits(reading_) || hits(writing_) || std::ranges::any_of(exposed_[0], hits) ||
               std::ranges::any_of(exposed_[1], hits);
    }

    // Whether it would hear of a failure. The real one probes its path after any traffic, and
    // while it expects word.
    bool notices = true;
    bool expects_word = false;

private:
    std::deque<ConstBytes>& exposed(Access access) {
        return exposed_.at(static_cast<unsigned>(access));
    }
    void note_posted() {
        ++peer_->coming_;
        notices = true;
    }
    Completion reap(ConstBytes& buffer, Completion (Channel::*poll)()) {
        const Completion result = failed_ ? Completion{Status::refused} : (inner_.*poll)();
        if (result.status != Status::pending) buffer = {};
        return result;
    }

    fabric::Channel& inner_;
    Process& process_;
    bool& cut_;
    RdmaChannel* peer_ = nullptr;
    // These count the peer's messages: posted, up to the last solicited one, and taken.
    std::size_t coming_ = 0, solicited_ = 0, released_ = 0;
    bool solicits_ = false;
    bool armed_ = false;
    bool wants_room_ = false;
    bool failed_ = false;
    bool disconnected_ = false;
    std::array<std::deque<ConstBytes>, 2> exposed_;
    ConstBytes reading_, writing_;
};

class RdmaMedium final : public Medium {
public:
    RdmaMedium(Random& random, Scheduler& scheduler)
        : random_{random}, scheduler_{scheduler}, burst_{random.pick<std::size_t>({4, 16, 64})} {}

    void connect() override {
        pair_ = connect_simulated(random_.next());
        cut_ = false;
        for (const unsigned index : {0U, 1U})
            ends_.at(index).emplace(pair_->end(index), scheduler_.process(index), cut_);
        ends_[0]->connect(*ends_[1]);
        ends_[1]->connect(*ends_[0]);
    }
    fabric::Channel& end(unsigned index) override { return *ends_.at(index); }

    void close(unsigned index, bool orderly) override {
        // A channel's destruction waits for its last messages to leave.
        while (orderly && !cut_ && step()) {
        }
        ends_.at(index)->disconnect();
    }

    bool step() override {
        if (!pair_) return false;
        if (cut_) {
            const std::size_t first = random_.below(2);
            return ends_.at(first)->hear_of_failure() || ends_.at(1 - first)->hear_of_failure();
        }
        if (!pair_->step()) return rest();
        for (auto& end : ends_) end->notices = true;
        for (std::size_t left = random_.size(burst_); left > 1 && pair_->step();) --left;
        for (auto& end : ends_) end->raise_event();
        return true;
    }

    bool fail() override { return pair_ && !std::exchange(cut_, true); }
    [[nodiscard]] bool is_unaware(unsigned index) const override {
        const RdmaChannel& end = *ends_.at(index);
        return cut_ && !end.notices && !end.expects_word;
    }
    void note_expectation(unsigned index, bool expects_word) override {
        ends_.at(index)->expects_word = expects_word;
    }
    [[nodiscard]] bool reaches(unsigned index, ConstBytes buffer) const override {
        return pair_ && ends_.at(index)->reaches(buffer);
    }
    [[nodiscard]] bool announces_death() const override { return false; }
    [[nodiscard]] bool hides_death() const override { return false; }

private:
    // Once all is quiet, a last probe may find the path in order.
    bool rest() {
        for (auto& end : ends_) end->notices = end->notices && random_.one_in(2);
        return false;
    }

    Random& random_;
    Scheduler& scheduler_;
    const std::size_t burst_;
    std::unique_ptr<Pair> pair_;
    bool cut_ = false;
    std::array<std::optional<RdmaChannel>, 2> ends_;
};

}  // namespace

std::unique_ptr<Medium> make_rdma_medium(Random& random, Scheduler& scheduler) {
    return std::make_unique<RdmaMedium>(random, scheduler);
}

}  // namespace sdp::sim
