// Who holds unread bytes, and all that follows from it. There are two forms: SharedCustody and
// CopiedCustody.
#pragma once

#include <optional>

#include "os/clock.h"
#include "transfer/wire.h"

namespace sdp::transfer {

// No source has more than this outstanding, so no sink queues more.
inline constexpr std::size_t max_window = 7 << 19;
inline constexpr std::size_t min_window = 64 << 10;

// Offsets count payload, from the seam.
class Custody {
public:
    // What a sink knows of the replay that it is owed.
    enum class Replay : std::uint8_t {
        unsure,     // if the source died now, TCP would end as though nothing were missing
        guarded,    // under way, and the source's death would reset
        assured,    // nothing is left to wait for: TCP delivers it all, or resets
        abandoned,  // the rest must be read where it lies
    };
    enum class Reading : std::uint8_t { peek, consume, consume_despite_stop };
    struct Accepted {
        std::size_t bytes = 0;
        std::uint32_t messages = 0;  // of Data that went at once
        bool takes_more = false;     // it stopped only so that these can be sent meanwhile
    };
    struct Arrived {
        std::size_t delivered = 0;  // straight to the reader, and so consumed
        std::size_t kept = 0;
    };
    struct Stops {
        bool outbound = false;
        bool inbound = false;
    };

    Custody() = default;
    Custody(const Custody&) = delete;
    Custody& operator=(const Custody&) = delete;

    // --- The source's bytes ---

    // Takes charge of up to `most` bytes. `may_extend` lets them join the last Data message.
    virtual Accepted accept(IoCursor& from, std::size_t most, bool may_extend) = 0;
    // The same for payload that an advertisement has carried.
    virtual void accept_carried(ConstBytes payload) = 0;
    // And for bytes of a call's buffer that a failed channel may have delivered.
    virtual bool accept_doubtful(IoCursor from, std::size_t count) = 0;
    // No more bytes join the last Data message.
    virtual void end_message() = 0;
    // How many of the accepted bytes are in no message yet.
    [[nodiscard]] virtual std::size_t unsent() const = 0;
    // Sends what it can of those. Returns how many Data messages that took.
    virtual std::uint32_t send_unsent() = 0;
    // Whether something waits to be sent that only the peer's next message can let go.
    [[nodiscard]] virtual bool awaits_credits() const = 0;
    // The accepted bytes from `consumed` on, which must not go backwards.
    virtual ConstBytes unconsumed(std::uint64_t consumed) = 0;
    // The first `count` of those are consumed or replayed.
    virtual void forget(std::size_t count) = 0;

    // --- The source's room ---

    // Whether the sink's progress comes as messages, which every send must then look for.
    [[nodiscard]] virtual bool progress_comes_by_message() const = 0;
    // How much the sink has consumed, if that can be seen without a message.
    virtual std::optional<std::uint64_t> look_at_consumed() = 0;
    // Makes sure that writers have news once the sink has consumed up to `offset`.
    virtual void await_consumed(std::uint64_t offset) = 0;
    // Whether a good amount of payload would be accepted, the window aside.
    virtual bool has_room() = 0;
    // Whether max_memory keeps it from accepting much more.
    virtual bool short_of_memory() = 0;

    // --- The sink's bytes ---

    // Decodes a message. False if it is malformed, or has no place in this form.
    virtual bool admit(const fabric::Message& arrived, Decoded& message) = 0;
    // Takes charge of arriving payload. `reader`, unless null, is next in line for it.
    virtual Arrived on_payload(ConstBytes payload, IoCursor* reader, bool sink_stopped) = 0;
    // After the channel's release() of a message.
    virtual void on_release() = 0;
    // The source wants to hear whenever so many more bytes are consumed.
    virtual void set_report_step(std::size_t bytes) = 0;
    // Reads `count` of the kept bytes, into `to` unless that is null. Returns how many: fewer only
    // after a stop, or a fault of the channel's or of `to`.
    virtual std::size_t read(IoCursor* to, std::size_t count, Reading reading) = 0;

    // --- Advertised buffers ---

    // Whether unread bytes leave room for a SrcAvail, or a SinkAvail, and for its answers.
    virtual bool allows_srcavail() = 0;
    virtual bool allows_sinkavail() = 0;
    // Does a share of the peer's copy, if it asked. Returns whether it is seen to be at work.
    virtual bool assist(fabric::Access access) = 0;
    // How long the peer may be at work on that many bytes without its being seen.
    [[nodiscard]] virtual Duration unseen_work(std::size_t bytes) const = 0;
    // Whether take_back() is allowed before the peer has said that it is done.
    [[nodiscard]] virtual bool takes_back_unanswered() const = 0;
    // Ends the peer's access to the oldest buffer, and tells how many bytes it moved, of `most`.
    // Nothing while it is still writing: then ask again.
    virtual std::optional<std::size_t> take_back(fabric::Access access, std::size_t most,
                                                 std::size_t reported) = 0;

    // --- Stopping ---
    // A half stops, lets its Read or Write finish, and then concludes; `answering` if the peer
    // stopped first. The form tells the peer at one of the two steps, and only once.

    // Returns what the sink has consumed for good, unless its answer must be waited for.
    virtual std::optional<std::uint64_t> stop_source() = 0;
    virtual void conclude_source(bool closing, bool answering) = 0;
    virtual void stop_sink(bool closing) = 0;
    // Whether the source has yet to hear, by conclude_sink(), where to replay from.
    [[nodiscard]] virtual bool sink_must_conclude() const = 0;
    // Drops the kept bytes, which the replay brings again.
    virtual void conclude_sink(bool answering) = 0;
    // Whether the source knows where to replay from, and will move no more bytes.
    [[nodiscard]] virtual bool sink_stop_agreed(bool source_stopped) const = 0;
    // Which directions are stopped, if that has changed without a message since the last call.
    virtual std::optional<Stops> new_stops() = 0;

    // --- The replay, for the owner of the source ---

    // Whether unread bytes stay readable when their source dies. A stop then needs no answer.
    [[nodiscard]] virtual bool outlives_source() const = 0;
    // False once the sink has said that it is about to reset.
    [[nodiscard]] virtual bool replay_wanted() const = 0;
    virtual void tell_replay_guarded() = 0;
    virtual void tell_replayed() = 0;
    // Whether the sink could still read what is not replayed.
    [[nodiscard]] virtual bool can_abandon() const = 0;
    // Leaves the rest to it. False if it cannot take that.
    virtual bool abandon() = 0;
    // Whether the peer's socket was closed with a FIN, for want of the bytes that it had not read.
    [[nodiscard]] virtual bool closed_unaware(bool peer_gone) const = 0;

    // --- The replay, for the owner of the sink ---

    [[nodiscard]] virtual Replay replay() const = 0;
    virtual void tell_reset() = 0;
    // After a run of stops, for a peer whose application may be idle. `by_tcp`: it hears anyway.
    virtual void announce_stops(bool /*by_tcp*/) {}

    // --- The mark (resumption.h) ---

    // The first byte behind the seam. Nothing before there is one, or if replays have no mark.
    [[nodiscard]] virtual std::optional<std::byte> first_sent() const = 0;
    [[nodiscard]] virtual std::optional<std::byte> first_received() const = 0;

    // --- The filler ---
    // One byte on TCP, right behind the seam, that is no part of the stream. While it lies unread,
    // the kernel answers the death of the sink's process with a reset.

    // The sink's owner has read TCP up to the seam, and reads no further before refuse_filler().
    virtual void welcome_filler() = 0;
    // True if one was announced first. It must then be dropped.
    virtual bool refuse_filler() = 0;
    [[nodiscard]] virtual bool filler_is_refused() const = 0;
    // False unless it was still welcome. It must then be sent.
    virtual bool announce_filler() = 0;

    // --- Memory ---

    // How many of the bytes that went by BCopy passed through memory that trim() gives back.
    [[nodiscard]] virtual std::uint64_t copied_in(std::uint64_t sent,
                                                  std::uint64_t received) const = 0;
    [[nodiscard]] virtual bool wants_trim() const = 0;
    virtual void trim() = 0;
    // Only what has not been needed since the last call.
    virtual void trim_spare() = 0;

protected:
    ~Custody() = default;
};

}  // namespace sdp::transfer
