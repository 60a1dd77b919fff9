// The sending half of a connection: BCopy, SrcAvail, and writing into a SinkAvail.
#pragma once

#include <optional>

#include "transfer/call.h"
#include "transfer/chooser.h"
#include "transfer/chosen_custody.h"
#include "transfer/link.h"
#include "transfer/resumption.h"

namespace sdp::transfer {

class Source {
public:
    Source(Link& link, ChosenCustody& custody, const Policy& policy);

    [[nodiscard]] bool invited() const { return invited_; }
    [[nodiscard]] bool opened() const { return opened_; }
    // Says that TCP carries the first `tcp_bytes`, and SDP the rest. With CopiedCustody, send() may
    // be called before this. Its bytes are then only held, and must all be replayed first.
    void open(std::uint64_t tcp_bytes);
    [[nodiscard]] std::uint64_t seam() const { return seam_; }
    // How many bytes may be accepted and not yet consumed. While that holds a steady stream back,
    // it grows up to `ceiling`.
    void set_window(std::size_t bytes, std::size_t ceiling = 0);
    [[nodiscard]] std::size_t window() const { return window_; }

    // Whether send() will look at the time. If not, any value will do.
    [[nodiscard]] bool needs_time(const SendCall& call) const {
        return call.bytes.remaining() >= zero_copy_threshold_ || owner_ == &call;
    }
    // Takes what it can of the call's bytes.
    Step send(SendCall& call, Instant now) {
        if (!needs_time(call) && owner_ == nullptr) [[likely]]
            return send_copy(call);
        return send_large(call, now);
    }
    // For a quick send: whether send() would just copy that much, and what it then counts.
    [[nodiscard]] bool would_only_copy(std::size_t size) const {
        return size < zero_copy_threshold_ && accepted_ - consumed_ + size <= window_ &&
               owner_ == nullptr && !stopped_ && !held_;
    }
    void count_copied(std::size_t size) {
        ++advert_.payloads_since;
        ++non_discards_;
        accepted_ += size;
        tally_.bcopy += size;
    }
    // As Link::send_filled. It gives 0 if a send could not just copy.
    template <class Fill>
    std::size_t send_filled(std::size_t most, Fill fill) {
        const std::size_t allowed = opened_ && !stopped_ && owner_ == nullptr ? room(most) : 0;
        const std::size_t size = allowed > 0 ? link_.send_filled(allowed, fill) : 0;
        count_payload_messages(size > 0 ? 1 : 0);
        accepted_ += size;
        tally_.bcopy += size;
        return size;
    }
    // Tries to get the call's buffer back. Only after a yes may the call return.
    bool settle(SendCall& call);
    [[nodiscard]] bool holds(const SendCall& call) const { return owner_ == &call; }
    // Whether poll should report room. If not, writers get news when there is.
    bool writable();
    // Accepted and not yet consumed.
    std::size_t outstanding();

    // Begins the hand-back; `closing` says that it is for shutdown or close.
    void stop(bool closing);
    [[nodiscard]] bool stopped() const { return stopped_; }
    // After stop(): whether it is known what the sink consumed, so that the replay may begin.
    [[nodiscard]] bool replay_ready() const {
        return (replay_known_ || !opened_) && !advert_.exposed && !writing_;
    }
    [[nodiscard]] std::size_t replay_left() const { return accepted_ - consumed_; }
    [[nodiscard]] bool expects_word() const {
        return stopped_ ? !replay_ready() : accepted_ != consumed_ || owner_ != nullptr;
    }
    // What must go ahead of the replay, if anything. It holds until the first byte is replayed.
    [[nodiscard]] std::optional<ResumeMark::Text> mark() const;
    // The next bytes to replay. Empty, with bytes left, only if the peer has damaged them.
    ConstBytes replay_front();
    void replayed(std::size_t count);

    // After the channel was disconnected: gives up on the peer's answers.
    void abort();
    // The same, so that a replay brings all that the sink may lack, and may have. False if bytes
    // that it may have cannot be kept.
    bool fail_over();

    void on_message(const Decoded& message);
    void on_peer_stop(std::uint64_t consumed);
    // Two blocked writers would wait for each other, so the peer's SrcAvail makes ours give way.
    void on_peer_srcavail(bool held);
    // Moves on whatever does not need its caller.
    void pump() {
        if (unsent() != 0 || writing_ || stopped_) [[unlikely]]
            pump_slowly();
    }
    // Whether a send must first look for the sink's messages.
    [[nodiscard]] bool expects_messages() const {
        return mode_ == FlowMode::pipelined || advert_.open || progress_comes_by_message_;
    }

    [[nodiscard]] const Tally& tally() const { return tally_; }
    [[nodiscard]] const Race& race() const { return race_; }

private:
    // Our SrcAvail. Its buffer may be taken back long before the protocol is done with it.
    struct Advert {
        bool open = false;       // the sink may still send something about it
        bool exposed = false;    // the sink may still read the buffer
        bool cancelled = false;  // SrcAvailCancel has gone
        bool complete = false;   // no further region of this call will follow
        std::uint32_t length = 0;
        std::uint32_t next_length = 0;  // of the region that is advertised behind this one
        std::uint32_t carried = 0;      // as payload of the SrcAvail itself
        std::uint32_t reported = 0;
        std::uint32_t progress = 0;  // since the owner last looked
        std::uint32_t payloads_since = 0;
        Instant last_progress{};
    };

    static constexpr std::uint64_t nothing_awaited = ~std::uint64_t{0};

    [[nodiscard]] std::size_t unsent() const {
        return custody_.directly([](auto& form) { return form.unsent(); });
    }
    [[nodiscard]] Duration patience_for(std::size_t size, std::size_t backlog) const;
    Step send_copy(SendCall& call);
    bool copy_some(SendCall& call, std::size_t most);
    Step send_large(SendCall& call, Instant now);
    std::optional<Step> try_zero_copy(SendCall& call, Instant now);
    bool zero_copy_wins(Mode kind, std::size_t size, Instant now);
    bool advertise(SendCall& call, Instant now);
    void advertise_next(const SendCall& call);
    [[nodiscard]] Bytes region_at(const SendCall& call, std::size_t skip) const;
    [[nodiscard]] bool has_next_region(const SendCall& call) const;
    std::size_t revoke_oldest(std::size_t most, std::size_t reported);
    void write_held(SendCall& call);
    bool follow(SendCall& call, Instant now);
    bool give_back(SendCall& call);
    void cancel();
    void withdraw();
    void close_advert();
    void poll_write();
    void count_written(std::size_t count);
    void on_write_confirmed();
    void note_all_consumed();
    void count_payload_messages(std::uint32_t count);
    void change_mode(FlowMode mode);
    void pump_slowly();
    void note_consumed(std::uint64_t offset);
    std::size_t room(std::size_t wanted);
    void await_room(std::size_t wanted);
    // For a caller that may wait for something else: has_news() must not stay true meanwhile.
    void use_up_news_of_room() {
        if (awaited_ != nothing_awaited) outstanding();
    }

    void on_sinkavail(const Body& body);
    void on_sinkavail_cancel();
    void on_read_report(std::uint32_t count);

    Link& link_;
    ChosenCustody& custody_;
    const std::size_t zero_copy_threshold_;
    std::size_t window_ = min_window;
    // These two count payload only: bytes that go by zero copy are consumed as they move.
    std::uint64_t accepted_ = 0;
    std::uint64_t consumed_ = 0;
    std::uint64_t awaited_ = nothing_awaited;  // the value of `consumed_` that writers wait for
    SendCall* owner_ = nullptr;                // whose buffer the fabric has, or has just had
    std::size_t moved_ = 0;                    // of the owner's bytes, and not yet told to it
    std::uint32_t non_discards_ = 0;
    FlowMode mode_ = FlowMode::combined;
    const bool progress_comes_by_message_;  // kept here, so that a quick send need not ask
    bool invited_ = false;
    bool opened_ = false;
    bool writing_ = false;         // once `held_` is empty, only the sink's confirmation is missing
    bool sink_cancelled_ = false;  // while we were writing
    bool peer_advertises_ = false;
    bool stopped_ = false;
    bool closing_ = false;
    bool peer_stopped_ = false;
    bool replay_known_ = false;
    std::optional<fabric::Region> held_;  // a fresh SinkAvail
    Advert advert_;
    Tally tally_;

    const Policy policy_;
    std::uint64_t seam_ = 0;
    std::size_t unconfirmed_ = 0;  // the bytes of a finished Write
    std::size_t ceiling_ = 0, grown_ = 0;
    std::uint64_t consumed_at_growth_ = 0;
    ReadPace pace_;
    Race race_;
    Backoff backoff_;
};

}  // namespace sdp::transfer
