// The source keeps its own copy of unread bytes, and the sink queues those that have arrived. All
// that either end knows of the other comes by message.
#pragma once

#include "transfer/block_queue.h"
#include "transfer/custody.h"
#include "transfer/link.h"

namespace sdp::transfer {

class CopiedCustody final : public Custody {
public:
    CopiedCustody(Link& link, fabric::Blocks& blocks);

    Accepted accept(IoCursor& from, std::size_t most, bool may_extend) override;
    void accept_carried(ConstBytes payload) override;
    bool accept_doubtful(IoCursor from, std::size_t count) override;
    void end_message() override {}
    std::size_t unsent() const override { return unsent_; }
    std::uint32_t send_unsent() override;
    bool awaits_credits() const override { return stalled_ || link_.has_more_to_send(); }
    ConstBytes unconsumed(std::uint64_t /*consumed*/) override { return retained_.at(0).bytes; }
    void forget(std::size_t count) override;

    bool progress_comes_by_message() const override { return true; }
    std::optional<std::uint64_t> look_at_consumed() override { return std::nullopt; }
    void await_consumed(std::uint64_t offset) override;
    bool has_room() override { return !short_of_memory(); }
    bool short_of_memory() override {
        return retained_.plain().affordable(min_window / 3, min_window) < min_window / 3;
    }

    bool admit(const fabric::Message& arrived, Decoded& message) override {
        return decode(arrived.bytes, false, message);
    }
    Arrived on_payload(ConstBytes payload, IoCursor* reader, bool sink_stopped) override;
    void on_release() override {
        link_.credits().note_buffer_size(blocks_.last_receive_is_large());
    }
    void set_report_step(std::size_t bytes) override;
    std::size_t read(IoCursor* to, std::size_t count, Reading reading) override;

    bool allows_srcavail() override { return true; }
    bool allows_sinkavail() override { return true; }
    bool assist(fabric::Access /*access*/) override { return false; }
    Duration unseen_work(std::size_t bytes) const override;
    bool takes_back_unanswered() const override { return false; }
    std::optional<std::size_t> take_back(fabric::Access access, std::size_t most,
                                         std::size_t reported) override;

    std::optional<std::uint64_t> stop_source() override { return std::nullopt; }
    void conclude_source(bool closing, bool answering) override;
    void stop_sink(bool /*closing*/) override {}
    bool sink_must_conclude() const override { return !sink_concluded_; }
    void conclude_sink(bool answering) override;
    bool sink_stop_agreed(bool source_stopped) const override {
        return sink_concluded_ && source_stopped;
    }
    std::optional<Stops> new_stops() override { return std::nullopt; }

    // Only the source can replay, and its owner sees to it that its death resets.
    bool outlives_source() const override { return false; }
    bool replay_wanted() const override { return true; }
    void tell_replay_guarded() override {}
    void tell_replayed() override {}
    bool can_abandon() const override { return false; }
    bool abandon() override { return false; }
    bool closed_unaware(bool /*peer_gone*/) const override { return false; }
    Replay replay() const override { return Replay::assured; }
    void tell_reset() override {}

    std::optional<std::byte> first_sent() const override { return first_sent_; }
    std::optional<std::byte> first_received() const override { return first_received_; }

    void welcome_filler() override {}
    bool refuse_filler() override { return false; }
    bool filler_is_refused() const override { return true; }
    bool announce_filler() override { return false; }

    std::uint64_t copied_in(std::uint64_t sent, std::uint64_t received) const override {
        return sent + received;
    }
    bool wants_trim() const override;
    void trim() override;
    void trim_spare() override;

    // How many bytes this end's processor has copied. One that was copied twice counts twice.
    [[nodiscard]] std::uint64_t bytes_copied() const { return copied_; }

private:
    // The smallest window must never wait for a report that is not yet due.
    static constexpr std::size_t first_step = min_window / 4;

    void ask_for_reports();
    bool keep_in_place(ConstBytes payload);
    void count_consumed(std::size_t count);
    void report(bool urgently);

    Link& link_;
    fabric::Blocks& blocks_;
    std::uint64_t copied_ = 0;
    std::uint32_t idle_ticks_ = 0;

    // Every accepted byte that is not yet consumed, of which the last `unsent_` await credits.
    BlockQueue retained_;
    std::size_t unsent_ = 0;
    std::size_t asked_step_ = first_step;
    std::optional<std::byte> first_sent_;
    bool stalled_ = false;  // some of those had to wait, and so may a zero-copy send behind them
    bool source_concluded_ = false;

    // Payload waits here, so that credits go back at once.
    BlockQueue arrived_;
    std::uint64_t consumed_ = 0;
    std::uint64_t consumed_told_ = 0;
    std::size_t step_ = first_step;
    std::uint32_t full_messages_ = 0;  // since the last tick
    std::optional<std::byte> first_received_;
    bool sink_concluded_ = false;
};

}  // namespace sdp::transfer
