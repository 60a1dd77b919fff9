// Unread bytes stay in memory that both ends see. Neither end keeps a copy, and either can stop a
// direction, or take a buffer back, without an answer.
#pragma once

#include "transfer/custody.h"
#include "transfer/link.h"

namespace sdp::transfer {

class SharedCustody final : public Custody {
public:
    SharedCustody(Link& link, fabric::SharedBytes& shared) : link_{link}, shared_{shared} {}

    Accepted accept(IoCursor& from, std::size_t most, bool may_extend) override {
        Accepted accepted;
        if (most > 0 && may_extend) accepted.bytes = shared_.top_up(from, most);
        for (; accepted.bytes < most; ++accepted.messages) {
            const std::size_t sent = link_.send_data(from, most - accepted.bytes);
            if (sent == 0) break;
            accepted.bytes += sent;
        }
        return accepted;
    }
    void accept_carried(ConstBytes /*payload*/) override {}
    bool accept_doubtful(IoCursor /*from*/, std::size_t /*count*/) override { return false; }
    void end_message() override { shared_.seal(); }
    std::size_t unsent() const override { return 0; }
    std::uint32_t send_unsent() override { return 0; }
    bool awaits_credits() const override { return false; }
    ConstBytes unconsumed(std::uint64_t consumed) override { return shared_.sent_at(consumed); }
    void forget(std::size_t /*count*/) override {}

    bool progress_comes_by_message() const override { return false; }
    std::optional<std::uint64_t> look_at_consumed() override { return shared_.peer_consumed(); }
    void await_consumed(std::uint64_t offset) override { shared_.await_consumed(offset); }
    bool has_room() override { return link_.flushed() && shared_.has_room(); }
    bool short_of_memory() override { return shared_.short_of_memory(); }

    [[gnu::always_inline]] bool admit(const fabric::Message& arrived, Decoded& message) override {
        return decode(arrived.bytes, true, message) && arrived.payload == message.payload.size() &&
               !tells_of_stop(message.header.mid);
    }
    Arrived on_payload(ConstBytes payload, IoCursor* /*reader*/, bool /*sink_stopped*/) override {
        return {.kept = payload.size()};
    }
    void on_release() override {}
    void set_report_step(std::size_t /*bytes*/) override { link_.fail(Fault::protocol); }
    std::size_t read(IoCursor* to, std::size_t count, Reading reading) override {
        if (reading != Reading::peek) {
            count = shared_.consume(to, count, reading == Reading::consume_despite_stop);
        } else if (to != nullptr) {
            shared_.peek(*to, 0, count);
        }
        // No poll would notice: it stops short while enough bytes seem to be unread.
        if (link_.channel().broken()) [[unlikely]]
            link_.fail(Fault::channel);
        return count;
    }

    bool allows_srcavail() override { return !shared_.congested(); }
    // The two ends could not agree on which top-up retired an advertisement.
    bool allows_sinkavail() override {
        return !shared_.receiving_open_message() && !shared_.congested();
    }
    bool assist(fabric::Access access) override { return shared_.assist(access); }
    Duration unseen_work(std::size_t /*bytes*/) const override { return {}; }
    bool takes_back_unanswered() const override { return true; }
    std::optional<std::size_t> take_back(fabric::Access access, std::size_t most,
                                         std::size_t reported) override;

    std::optional<std::uint64_t> stop_source() override;
    void conclude_source(bool /*closing*/, bool /*answering*/) override {}
    void stop_sink(bool closing) override;
    bool sink_must_conclude() const override { return false; }
    void conclude_sink(bool /*answering*/) override {}
    bool sink_stop_agreed(bool /*source_stopped*/) const override { return true; }
    std::optional<Stops> new_stops() override {
        if (!shared_.stops_changed()) [[likely]]
            return std::nullopt;
        return stops();
    }

    bool outlives_source() const override { return true; }
    bool replay_wanted() const override { return !outbound_has(fabric::sink_resets); }
    void tell_replay_guarded() override;
    void tell_replayed() override { shared_.stop_outbound(fabric::replayed); }
    bool can_abandon() const override { return !outbound_has(fabric::stopped_by_sink); }
    bool abandon() override;
    bool closed_unaware(bool peer_gone) const override;
    Replay replay() const override;
    void tell_reset() override;
    void announce_stops(bool by_tcp) override { shared_.announce_stops(by_tcp); }

    std::optional<std::byte> first_sent() const override { return std::nullopt; }
    std::optional<std::byte> first_received() const override { return std::nullopt; }

    void welcome_filler() override { shared_.welcome_filler(); }
    bool refuse_filler() override { return shared_.refuse_filler(); }
    bool filler_is_refused() const override { return shared_.filler_is_refused(); }
    bool announce_filler() override { return shared_.announce_filler(); }

    // What we receive lies in the peer's lane.
    std::uint64_t copied_in(std::uint64_t sent, std::uint64_t /*received*/) const override {
        return sent;
    }
    bool wants_trim() const override { return shared_.wants_trim(); }
    void trim() override { shared_.trim(); }
    void trim_spare() override { shared_.trim_spare(); }

private:
    static bool tells_of_stop(Mid mid) {
        return mid == Mid::disconn || mid == Mid::susp_comm || mid == Mid::susp_comm_ack;
    }
    [[nodiscard]] Stops stops() const;
    [[nodiscard]] bool outbound_has(fabric::Stop bit) const {
        return (shared_.outbound_stops() & bit) != 0;
    }

    Link& link_;
    fabric::SharedBytes& shared_;
    bool sink_stopped_ = false;
};

}  // namespace sdp::transfer
