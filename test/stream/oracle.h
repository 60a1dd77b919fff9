// What the two applications may see, judged from what they did and from the faults injected.
#pragma once

#include <array>
#include <cstdint>

#include "os/io_cursor.h"

namespace sdp::sim {

enum class ResetCause : std::uint8_t {
    unread_bytes,  // closed on them, or they came afterwards
    linger,        // the program's own SO_LINGER
    guard,         // closed while the stream guarded it
    stream,        // the stream gave up
};

class Oracle {
public:
    // No direction carries more.
    static constexpr std::size_t longest_stream = 1 << 20;

    // What has happened at one end, as far as it bears on a reset.
    struct Facts {
        bool shut_reading = false, shut_writing = false;
        bool leaving = false;  // it has closed, begun to exit, or died
        bool told_to_reset = false;
        bool killed = false;
        bool killed_in_replay = false;
        bool handed_on = false;  // to a reader who cannot see the channel
        bool sent_filler = false;
        bool replay_stuck = false;        // the socket refused the latest replay
        bool overdue = false;             // a hand-back's or a cancel's deadline has passed
        bool unaware_of_failure = false;  // of the fabric's, when the peer gave up
    };

    Oracle(bool on_rdma, std::uint64_t seed);

    Facts& facts(unsigned end) { return ends_.at(end).facts; }
    void note_long_stop() { long_stop_ = true; }

    // --- Each of these throws a Violation if it must ---

    // The bytes for the next send.
    ConstBytes begin_send(unsigned end, std::size_t size);
    void end_send(unsigned end, long result);
    // `buffer` is empty if the bytes were discarded.
    void end_receive(unsigned end, long result, ConstBytes buffer, bool peek);
    void judge_count(unsigned end, std::size_t unread) const;
    void judge_reset(unsigned end, ResetCause cause);

    // --- Where the streams stand ---

    [[nodiscard]] bool was_reset() const { return was_reset_; }
    [[nodiscard]] std::uint64_t sent(unsigned end) const { return ends_.at(end).accepted; }
    // Accepted by sends that have returned, and not yet read by `end`.
    [[nodiscard]] std::int64_t owed(unsigned end) const {
        return static_cast<std::int64_t>(ends_.at(1 - end).accepted - ends_.at(end).read);
    }

private:
    struct End {
        ConstBytes stream;
        std::uint64_t accepted = 0;
        std::uint64_t offered = 0;  // with the send that is under way
        std::uint64_t read = 0;
        bool read_when_shut = false;
        bool saw_error = false;
        bool saw_clean_end = false;
        Facts facts;
    };

    void judge_error(unsigned end, long error);
    [[nodiscard]] bool tcp_would_reset() const;
    [[nodiscard]] bool stream_may_give_up(unsigned end) const;

    const bool on_rdma_;
    std::array<End, 2> ends_;
    bool was_reset_ = false;
    bool long_stop_ = false;
};

}  // namespace sdp::sim
