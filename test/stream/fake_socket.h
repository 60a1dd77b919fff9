// One end of a kernel TCP connection, as Linux behaves.
#pragma once

#include <optional>
#include <vector>

#include "test/stream/oracle.h"
#include "test/stream/scheduler.h"

namespace sdp::sim {

// Events are poll's bits, and failures are negative errnos. No call blocks.
class FakeSocket {
public:
    struct Buffers {
        std::size_t send, receive;
        std::size_t stretched;  // the send buffer, for a replay
        bool tunes_itself;
    };

    // If `instant`, packets arrive within the call that sends them, as on loopback.
    FakeSocket(unsigned end, Random& random, Scheduler& scheduler, Oracle& oracle, bool instant);
    void connect(FakeSocket& peer) { peer_ = &peer; }
    // Lets one of our packets, or its acknowledgement, arrive. False if none can.
    bool step();

    long send(IoCursor from, bool stretch, bool more_follow);
    void push();
    long receive(IoCursor into, std::size_t most, int flags);
    std::uint32_t poll(std::uint32_t events);
    // SO_ERROR.
    int take_error() { return std::exchange(error_, 0); }
    void shut_down(bool reading, bool writing);
    void reset(ResetCause cause);
    // `abortive` is why SO_LINGER is 0, if it is.
    void close(std::optional<ResetCause> abortive);

    [[nodiscard]] std::optional<std::uint64_t> bytes_written() const;
    [[nodiscard]] std::optional<std::uint64_t> bytes_read() const;
    [[nodiscard]] std::size_t unread() const { return peer_->delivered_ - read_; }
    [[nodiscard]] std::size_t queued() const { return sent_.size() - acknowledged_; }
    [[nodiscard]] std::size_t room(bool stretch) const;
    [[nodiscard]] bool peer_has_finished() const { return fin_received_ || dead_; }
    [[nodiscard]] bool closed() const { return closed_; }

    // Counts the kernel's wake-ups of readers.
    [[nodiscard]] std::uint32_t arrivals() const { return arrivals_; }

    Buffers buffers;
    // Our bytes are held up on their way.
    bool delayed = false;
    // The events for which the kernel has woken its pollers since this was last cleared.
    std::uint32_t edges = 0;

private:
    bool deliver();
    bool acknowledge();
    void flush();
    void take_reset();
    void die();
    void raise(std::uint32_t events);
    [[nodiscard]] bool writable() const { return queued() <= buffers.send * 2 / 3; }
    [[nodiscard]] bool finished() const { return fin_received_ && fin_delivered_; }

    const unsigned end_;
    const bool instant_;
    Random& random_;
    Scheduler& scheduler_;
    Oracle& oracle_;
    FakeSocket* peer_ = nullptr;

    // Our whole stream, and offsets in it.
    std::vector<std::byte>& sent_;
    std::size_t pushed_ = 0, delivered_ = 0, acknowledged_ = 0;
    std::size_t read_ = 0;  // in the peer's

    bool reading_shut_ = false, writing_shut_ = false;
    bool fin_delivered_ = false, fin_received_ = false;
    bool reset_under_way_ = false;
    bool dead_ = false;    // it was reset, from either end
    bool closed_ = false;  // it has no descriptor
    bool awaits_room_ = false;
    int error_ = 0;
    std::uint32_t arrivals_ = 0;
};

}  // namespace sdp::sim
