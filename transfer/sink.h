// The receiving half of a connection: Data, reading a SrcAvail, and SinkAvail.
#pragma once

#include <optional>

#include "transfer/call.h"
#include "transfer/chooser.h"
#include "transfer/chosen_custody.h"
#include "transfer/link.h"

namespace sdp::transfer {

class Sink {
public:
    Sink(Link& link, ChosenCustody& custody, const Policy& policy);

    // Lets the source switch to SDP.
    void invite();
    [[nodiscard]] bool invited() const { return invited_; }
    // Once the source has switched: how many bytes of the stream TCP carries.
    [[nodiscard]] const std::optional<std::uint64_t>& seam() const { return seam_; }

    // Gives the call what has arrived. A peek starts from the first unread byte every time.
    Step receive(ReceiveCall& call);
    // For a call that is about to wait: advertises its buffer, if that is likely to pay.
    void offer(ReceiveCall& call) {
        if (mode_ == FlowMode::pipelined) consider_lending(call);
    }
    // Tries to get the call's buffer back, with any bytes in it. Only after a yes may it return.
    bool settle(ReceiveCall& call);
    [[nodiscard]] bool holds(const ReceiveCall& call) const { return owner_ == &call; }

    // For a quick receive: whether Data would just be copied out, and what is then counted.
    [[nodiscard]] bool idle() const {
        return unread_ == 0 && owner_ == nullptr && advert_.length == 0 && !loan_.open && seam_ &&
               !stopped_;
    }
    void count_copied(std::size_t size) {
        ++non_discards_;
        last_size_ = size;
        promised_ = false;
        consumed_ += size;
        tally_.bcopy += size;
    }
    // Whether a call of this size has nothing to do but wait for Data.
    [[nodiscard]] bool only_waits(std::size_t size) const { return idle() && !worth_lending(size); }

    [[nodiscard]] std::size_t unread() const { return unread_; }
    [[nodiscard]] std::size_t available() const { return unread_ + advertised(); }
    [[nodiscard]] bool holds_srcavail() const { return advertised() > 0; }
    // Changes whenever bytes arrive.
    [[nodiscard]] std::uint64_t arrivals() const { return consumed_ + unread_ + adverts_seen_; }
    // True once after bytes that were on offer went back to the source, which will copy them.
    bool take_promise() { return std::exchange(promised_, false); }

    // The source has gone, and with it the buffer that it advertised.
    void forget_advert();

    // Begins the hand-back: nothing more is consumed.
    void stop(bool closing);
    [[nodiscard]] bool stopped() const { return stopped_; }
    // After stop(): the source knows where to replay from, and touches no buffer of ours.
    [[nodiscard]] bool settled() const {
        return !reading_ && !loan_.exposed && custody_->sink_stop_agreed(peer_stopped_);
    }
    // Payload that outlives its source stays readable after a stop, for when no replay comes.
    // Offsets count payload, from the seam.
    [[nodiscard]] std::uint64_t consumed() const { return consumed_; }
    void skip_leftovers(std::size_t count);
    void receive_leftovers(ReceiveCall& call);

    // What the application has had, by all modes.
    [[nodiscard]] std::uint64_t delivered() const {
        return tally_.bcopy + tally_.srcavail + tally_.sinkavail;
    }
    // After stop(): the stream's first byte, if TCP goes on with a mark or with bytes that the
    // application has had.
    [[nodiscard]] std::optional<std::byte> first_byte_for_mark() const {
        return consumed_ > 0 ? custody_->first_received() : std::nullopt;
    }

    // After the channel was disconnected: gives up on the peer's answers.
    void abort() { close_loan(); }

    void on_message(const Decoded& message);
    void on_payload(ConstBytes payload) {
        if (!seam_ || advert_.length != 0) [[unlikely]]
            return on_unusual_payload(payload);
        accept_payload(payload);
    }
    void on_continuation(std::size_t count);
    void on_peer_stop();
    void on_stop_message();
    // While set, arriving payload may go straight to this call.
    void set_waiting_reader(ReceiveCall* call) { waiting_reader_ = call; }
    void pump() {
        if (reading_ || stopped_) [[unlikely]]
            pump_slowly();
    }

    [[nodiscard]] const Tally& tally() const { return tally_; }

private:
    // The peer's SrcAvail; none while `length` is 0. Another may wait behind it.
    struct Advert {
        std::uint32_t length = 0;
        std::uint32_t offset = 0;
        std::uint32_t unreported = 0;
        std::uint32_t small_reads = 0;
        bool cancelled = false;
        fabric::Region region{};
        fabric::Region next{};
    };
    // Our SinkAvail. Its buffer may be taken back long before the protocol is done with it.
    struct Loan {
        bool open = false;     // the source may still hold it
        bool exposed = false;  // the source may still write the buffer
        bool cancelled = false;
        bool crossed = false;  // a SrcAvail, whose registration it has thus wasted
        std::uint32_t length = 0;
        std::uint32_t reported = 0;
    };

    [[nodiscard]] std::size_t advertised() const {
        return advert_.cancelled
                   ? 0
                   : std::size_t{advert_.length - advert_.offset} + advert_.next.length;
    }
    [[nodiscard]] bool worth_lending(std::size_t size) const {
        if (mode_ != FlowMode::pipelined) return false;
        const std::size_t threshold = policy_.threshold(Mode::sinkavail);
        const fabric::Limits& limits = link_.channel().limits();
        const std::size_t bulk =
            std::min(threshold, std::max(limits.max_message, limits.block_bytes)) / 2;
        return size >= threshold && (policy_.mode != Mode::automatic || last_size_ >= bulk);
    }
    void accept_payload(ConstBytes payload);
    void on_unusual_payload(ConstBytes payload);
    void take_payload(ReceiveCall& call, Custody::Reading reading);
    void count_consumed(std::size_t count);
    Step receive_zero_copy(ReceiveCall& call);
    void start_read(ReceiveCall& call);
    void poll_read();
    void drop_advert();
    void consider_lending(ReceiveCall& call);
    void close_loan();
    void reclaim();
    bool give_back(ReceiveCall& call);
    void pump_slowly();

    void on_srcavail(const Decoded& message);
    void on_next_srcavail(const fabric::Region& region);
    void hold_advert(const fabric::Region& region, std::size_t carried);
    void on_mode_change(std::uint8_t code);

    Link& link_;
    ChosenCustody& custody_;
    std::size_t unread_ = 0;
    std::uint64_t consumed_ = 0;
    ReceiveCall* owner_ = nullptr;  // whose buffer the fabric has, or has just had
    std::size_t moved_ = 0;         // into the owner's buffer, and not yet told to it
    std::size_t last_size_ = 0;     // of the latest arrival
    std::uint64_t adverts_seen_ = 0;
    std::uint32_t non_discards_ = 0;
    FlowMode mode_ = FlowMode::combined;
    bool invited_ = false;
    bool reading_ = false;
    bool declined_ = true;  // the last SrcAvail, or a part of it
    bool promised_ = false;
    bool stopped_ = false;
    bool peer_stopped_ = false;
    std::optional<std::uint64_t> seam_;
    Advert advert_;
    Loan loan_;
    Tally tally_;
    ReceiveCall* waiting_reader_ = nullptr;

    const Policy policy_;
    Backoff backoff_;
};

}  // namespace sdp::transfer
