// The RDMA-shaped interface that every fabric offers: one reliable, ordered channel to one peer.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "os/io_cursor.h"

namespace sdp::fabric {

// Which of an end's waiters something concerns. The values combine as bits.
enum Side : unsigned { nobody = 0, readers = 1, writers = 2, both_sides = 3 };

// What the peer may do to an exposed buffer.
enum class Access : std::uint8_t { remote_read, remote_write };
// So many buffers may be exposed for reading at once, and one for writing.
inline constexpr std::size_t most_readable = 2;

struct Region {
    std::uint64_t address = 0;
    std::uint32_t length = 0;
    std::uint32_t key = 0;
};

struct Limits {
    std::size_t max_message = 0;  // of one Send
    std::size_t max_region = 0;   // of one exposed buffer, Read or Write
    std::uint16_t receives = 0;   // private buffers at each end; 0 where room is counted in bytes
    std::size_t block_bytes = 0;  // with Blocks: the payload of one, and of a large private buffer
};

struct Completion {
    enum class Status : std::uint8_t {
        pending,  // the local buffer is still in the fabric's hands
        done,     // `bytes` moved; a Write may move fewer than were asked
        revoked,  // the peer took its buffer back first; nothing counts as moved
        refused,  // could not be done (no permission, no locked memory); nothing counts as moved
    };
    Status status = Status::pending;
    std::size_t bytes = 0;
};

struct Counters {
    std::uint64_t work_requests = 0;
    std::uint64_t signalled = 0;
    std::uint64_t inline_sends = 0;
    std::uint64_t registrations = 0;
    std::uint64_t wakeups = 0;
    std::uint64_t receiver_not_ready = 0;
};

struct Message {
    ConstBytes bytes;           // empty if nothing has arrived
    std::size_t payload = 0;    // with SharedBytes: how many of the last bytes are payload
    bool continuation = false;  // with SharedBytes: `payload` more bytes of the previous message
};

class Blocks;
class SharedBytes;

// Calls are serialised by the owner, except where one says otherwise. None blocks.
class Channel {
public:
    Channel() = default;
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    // Once it returns, nothing reads or writes any exposed or local buffer.
    virtual ~Channel() = default;

    [[nodiscard]] const Limits& limits() const noexcept { return limits_; }
    [[nodiscard]] const Counters& counters() const noexcept { return counters_; }
    // The channel failed, or the peer broke the fabric's rules. Messages that came first still
    // count.
    [[nodiscard]] bool broken() const noexcept { return broken_; }
    // Null unless messages lie in memory that both ends see.
    [[nodiscard]] SharedBytes* shared_bytes() const noexcept { return shared_bytes_; }
    // Null if they do.
    [[nodiscard]] Blocks* blocks() const noexcept { return blocks_; }

    // Space for one message: a header and 1 to `payload` bytes, or the header alone if `payload`
    // is 0. Empty if there is no room now. The caller keeps within the peer's posted receives.
    virtual Bytes reserve(std::size_t header, std::size_t payload) = 0;
    // Sends what was reserved, after every earlier Write. `wake` says whom the peer must wake.
    virtual void post(std::size_t header, std::size_t payload, Side wake) = 0;
    // The next post() begins or ends a stream, so it should leave even if the channel is destroyed.
    virtual void insist_on_next() {}
    // The peer must take the next post() in, even if none of its calls is waiting.
    virtual void solicit_next() {}
    // With Blocks: sends a header that was reserved alone, and payload that lies in a block and
    // stays as it is until the peer has it. It may wait for the doorbell, or for the next post().
    virtual void post_from_block(std::size_t /*header*/, ConstBytes /*payload*/) {}
    virtual void ring_doorbell() {}
    // The next message must be taken in, even if no call is waiting. True if one may have come
    // just before, so that the caller must look once more.
    virtual bool await_message() { return false; }
    // The next message, in order. Its bytes are valid until the next call of receive() or
    // release(), and the peer may be changing them: read each once.
    virtual Message receive() = 0;
    // Ends the use of that message: its private buffer is posted again.
    virtual void release() = 0;

    // Registers exactly `buffer` for the peer. Nothing if that is not possible now.
    virtual std::optional<Region> expose(Bytes buffer, Access access) = 0;
    // Makes the oldest key of that kind useless. With SharedBytes this is allowed at any time, and
    // tells how many bytes the peer moved, or nothing while the peer is still writing: then ask
    // again. Without, it is called only once the protocol says that the peer is done, and gives 0.
    virtual std::optional<std::size_t> revoke(Access access) = 0;

    // One Read and one Write may be in flight. `remote` is the peer's whole region, and
    // `offset + local.size()` lies within it. `may_lend` lets the peer share the copying.
    virtual void start_read(const Region& remote, std::size_t offset, Bytes local,
                            bool may_lend) = 0;
    virtual void start_write(const Region& remote, ConstBytes local, bool may_lend) = 0;
    // Once this is no longer pending, the local buffer is unregistered and the caller's again.
    virtual Completion poll_read() = 0;
    virtual Completion poll_write() = 0;
    // Whether remote reads and writes can work at all with this peer.
    [[nodiscard]] virtual bool can_copy_directly() const = 0;

    // Without SharedBytes: ends the channel now. Afterwards nothing touches an exposed or local
    // buffer, and a pending Read or Write is refused.
    virtual void disconnect() {}

    // For spinning; needs no lock. May say true in vain, but never false when a call would find
    // something new for `side`.
    [[nodiscard]] virtual bool has_news(Side side) const = 0;
    // Before sleeping: arm, look once more, then sleep. News for `side` then changes futex(side)
    // and wakes it, if `bell` is 0, and else rings that bell. An arming serves once.
    // A fabric that reports to the service thread instead may ignore `bell`.
    virtual void arm(Side side, std::uint64_t bell) = 0;
    // The word on which the blocking calls of `side` (readers or writers) sleep.
    virtual std::atomic<std::uint32_t>& futex(Side side) = 0;

protected:
    Limits limits_;
    Counters counters_;
    SharedBytes* shared_bytes_ = nullptr;
    Blocks* blocks_ = nullptr;
    bool broken_ = false;
};

// What a fabric adds when messages cross a network: memory that the device can send from and
// receive into, so that each end copies a byte once. It stays readable after a disconnect.
class Blocks {
public:
    // Null if none can be had now.
    virtual std::byte* take_block() = 0;
    virtual void give_back(std::byte* block) = 0;
    // Before release(): the block in which the message lies becomes the caller's. Null if it lies
    // in none, or nothing could take its place.
    virtual std::byte* keep_message() = 0;

    // Whether release() should post blocks, which hold a header and `block_bytes`. Returns whether
    // it did so until now.
    virtual bool use_large_receives(bool on) = 0;
    [[nodiscard]] virtual bool last_receive_is_large() const = 0;

    // Whether it pins any, in use or not.
    [[nodiscard]] virtual bool has_blocks() const = 0;
    // Unpins those that are not in use.
    virtual void trim() = 0;

protected:
    ~Blocks() = default;
};

// How a direction stopped. The values combine as bits.
enum Stop : unsigned {
    stopped_by_source = 1,
    stopped_by_sink = 2,
    replayed = 4,         // the source has put every unconsumed byte on another path
    abandoned = 8,        // the source has left, and will replay no more
    sink_closed = 16,     // the sink stopped because its application closed
    sink_resets = 32,     // and a reset follows, so a replay would be in vain
    replay_guarded = 64,  // the replay has begun, and the source's death would now reset
};

// What a fabric adds when payload stays in memory that both ends see until it is consumed: neither
// end needs a copy of its own, and either can stop a direction without an answer.
// Offsets count the payload bytes of messages, from 0.
class SharedBytes {
public:
    // Appends to the last message, if that is still open. Returns how many bytes it took.
    virtual std::size_t top_up(IoCursor& from, std::size_t most) = 0;
    // Closes that message.
    virtual void seal() = 0;
    // How much the peer has consumed. It costs a cache miss.
    virtual std::uint64_t peer_consumed() = 0;
    // Writers have news, and are woken if armed, once the peer has consumed up to `offset`.
    virtual void await_consumed(std::uint64_t offset) = 0;
    // Whether a good amount of payload would find room.
    virtual bool has_room() = 0;
    // Whether max_memory is what keeps it from finding more.
    virtual bool short_of_memory() = 0;
    // Whether messages without payload are piling up behind unread bytes.
    virtual bool congested() = 0;
    // Sent payload from `offset` on, for a replay; offsets must not go backwards.
    virtual ConstBytes sent_at(std::uint64_t offset) = 0;

    // Consumes up to `most` received bytes, into `to` unless that is null. Takes fewer if `to`
    // faults, and none once the direction is stopped, unless `despite_stop`.
    virtual std::size_t consume(IoCursor* to, std::size_t most, bool despite_stop) = 0;
    virtual std::size_t peek(IoCursor& to, std::size_t skip, std::size_t most) = 0;
    // Whether the last message received may still grow.
    [[nodiscard]] virtual bool receiving_open_message() const = 0;

    // Each adds Stop bits, wakes the peer's waiters, and returns the bits from before.
    virtual unsigned stop_outbound(unsigned bits) = 0;
    virtual unsigned stop_inbound(unsigned bits) = 0;
    // After a run of those: rings the peer's runtime once, if it has work to do for them and is not
    // about to hear `otherwise`.
    virtual void announce_stops(bool otherwise) = 0;
    // Whether the peer has stopped anything since the last call. Cheap enough for every send.
    virtual bool stops_changed() = 0;
    [[nodiscard]] virtual unsigned outbound_stops() const = 0;
    [[nodiscard]] virtual unsigned inbound_stops() const = 0;

    // The filler: see transfer/custody.h.
    virtual void welcome_filler() = 0;
    virtual bool refuse_filler() = 0;
    [[nodiscard]] virtual bool filler_is_refused() const = 0;
    virtual bool announce_filler() = 0;

    // Does a share of the peer's copy to or from our exposed buffer, if it asked.
    // Returns whether the peer is at work on that buffer.
    virtual bool assist(Access access) = 0;
    // Gives idle memory back. Returns whether there is more to give back later.
    virtual bool trim() = 0;
    // The same while bytes flow: only what has not been needed since the last call.
    virtual void trim_spare() = 0;
    [[nodiscard]] virtual bool wants_trim() const = 0;

protected:
    ~SharedBytes() = default;
};

}  // namespace sdp::fabric
