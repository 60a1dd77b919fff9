// A channel in front of another, through which a run watches and disturbs one end.
#pragma once

#include <functional>
#include <map>

#include "test/sim/pair.h"
#include "test/sim/random.h"
#include "transfer/endpoint.h"

namespace sdp::sim {

// How often two messages were on their way at once, in opposite directions. Data counts only if it
// has payload.
using Crossings = std::map<std::pair<transfer::Mid, transfer::Mid>, std::uint64_t>;

class Tap final : public fabric::Channel {
public:
    // One registration in `refusal_odds` is refused; with 0, none.
    Tap(Channel& inner, Random& random, std::size_t refusal_odds, Crossings& crossings);
    // `preempt` is called wherever the peer, on another core, could act in the middle of a call.
    void connect(const Tap& peer, std::function<void()> preempt) {
        peer_ = &peer;
        preempt_ = std::move(preempt);
    }

    [[nodiscard]] std::size_t messages_sent() const { return sent_.size(); }
    [[nodiscard]] bool exposes(fabric::Access access) const {
        return exposed_[static_cast<unsigned>(access)] > 0;
    }

    // The endpoint's quick calls, which go round the tap. They decline on other fabrics than shm.
    bool send_quickly(transfer::Endpoint& endpoint, IoCursor& bytes);
    bool receive_quickly(transfer::Endpoint& endpoint, IoCursor& bytes);

    Bytes reserve(std::size_t header, std::size_t payload) override {
        return reserved_ = inner_.reserve(header, payload);
    }
    void post(std::size_t header, std::size_t payload, fabric::Side wake) override;
    void insist_on_next() override { inner_.insist_on_next(); }
    void solicit_next() override { inner_.solicit_next(); }
    void post_from_block(std::size_t header, ConstBytes payload) override;
    void ring_doorbell() override { inner_.ring_doorbell(); }
    fabric::Message receive() override;
    void release() override { inner_.release(); }

    std::optional<fabric::Region> expose(Bytes buffer, fabric::Access access) override;
    std::optional<std::size_t> revoke(fabric::Access access) override;
    void start_read(const fabric::Region& remote, std::size_t offset, Bytes local,
                    bool may_lend) override;
    void start_write(const fabric::Region& remote, ConstBytes local, bool may_lend) override;
    fabric::Completion poll_read() override {
        preempt_();
        return read_refused_ ? refused : inner_.poll_read();
    }
    fabric::Completion poll_write() override {
        return write_refused_ ? refused : inner_.poll_write();
    }
    [[nodiscard]] bool can_copy_directly() const override { return inner_.can_copy_directly(); }

    void disconnect() override { inner_.disconnect(); }

    [[nodiscard]] bool has_news(fabric::Side side) const override { return inner_.has_news(side); }
    void arm(fabric::Side side, std::uint64_t bell) override { inner_.arm(side, bell); }
    std::atomic<std::uint32_t>& futex(fabric::Side side) override { return inner_.futex(side); }

private:
    static constexpr fabric::Completion refused{.status = fabric::Completion::Status::refused};

    struct Sent {
        transfer::Mid mid;
        bool counts;
        std::size_t received_before;
    };
    void note_sent(transfer::Mid mid, bool counts);
    void note_crossings(const Sent& arrived);

    Channel& inner_;
    Random& random_;
    std::size_t refusal_odds_;
    Crossings& crossings_;
    const Tap* peer_ = nullptr;
    std::function<void()> preempt_ = [] {};
    Bytes reserved_;
    std::vector<Sent> sent_;
    std::map<transfer::Mid, std::size_t> last_sent_;  // by kind: its index in `sent_`
    std::size_t received_ = 0;
    std::array<int, 2> exposed_{};
    bool read_refused_ = false;
    bool write_refused_ = false;
};

}  // namespace sdp::sim
