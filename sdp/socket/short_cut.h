// The commonest calls, in one piece: a small send or receive on shared memory, with nothing else
// going on. Whatever these decline, send_stream() and receive_stream() do.
#pragma once

#include <sys/socket.h>

#include "fabric/shm/shm_channel.h"
#include "sdp/runtime/code_survey.h"
#include "sdp/runtime/thread_state.h"
#include "sdp/socket/connection.h"

namespace sdp::short_cut {

// Counts a call on TCP for which there is nothing else to do. It runs just after a sleep, when
// every branch is mispredicted.
[[gnu::always_inline]] inline bool passes_through(Connection& connection, std::size_t size) {
    if (connection.offload || connection.share.shared() || connection.account.wants_listing() ||
        connection.error.is_possible() || size > Schedule::tcp_piece ||
        connection.schedule.due_next()) {
        return false;
    }
    connection.schedule.count_call();
    return true;
}

inline Offload* steady_offload(const Connection& connection) {
    Offload* offload = connection.offload.get();
    return offload != nullptr && offload->short_cut != nullptr && offload->stream.steady()
               ? offload
               : nullptr;
}

[[gnu::always_inline]] inline std::size_t take(Connection& connection, const IoCursor& bytes,
                                               std::size_t least) {
    Offload* offload = steady_offload(connection);
    if (offload == nullptr || !offload->stream.inbound().reads_channel()) return 0;
    const std::size_t count =
        offload->stream.endpoint().receive_quickly(*offload->short_cut, bytes, least);
    if (count == 0) return 0;
    offload->counters.record().received.bcopy += count;
    offload->note(connection.traffic.activity(fabric::readers));
    return count;
}

// A glance that fails is not held against the habit, so it is only for one that always pays.
inline bool expects_answer(Connection& connection, const IoCursor& bytes) {
    const WaitHabit& habit = this_thread.reading;
    const bool sure = (habit.crowded ? habit.yields : habit.spins).sure();
    Offload* offload = sure ? steady_offload(connection) : nullptr;
    return offload != nullptr && connection.may_block(fabric::readers) &&
           connection.settings().spin_us != 0 && offload->stream.inbound().reads_channel() &&
           offload->stream.endpoint().sink().only_waits(bytes.remaining()) &&
           !offload->only_receives();
}

inline bool glance(Connection& connection) {
    // Long enough for a peer that answers at once, also from another processor.
    constexpr int glances = 64;
    const auto news = connection.offload->short_cut->watch();
    const Held held{connection, true};
    const os::Unlocked unlocked{connection.mutex};
    if (WaitHabit& habit = this_thread.reading; habit.crowded) {
        for (int i = 0; i < 2 && !news.arrived() && habit.yield_at_once(); ++i) continue;
    } else {
        for (int i = 0; i < glances && !news.arrived(); ++i) os::relax();
    }
    return news.arrived();
}

// Both need the lock held, and return how many bytes they moved; 0 if they declined.

[[gnu::always_inline]] inline std::size_t send(Connection& connection, const IoCursor& bytes) {
    Offload* offload = steady_offload(connection);
    if (offload == nullptr || !code_survey::all_is_harmless() ||
        !offload->stream.endpoint().send_quickly(*offload->short_cut, bytes)) {
        return 0;
    }
    offload->counters.record().sent.bcopy += bytes.remaining();
    offload->note(connection.traffic.activity(fabric::writers));
    return bytes.remaining();
}

// It may let go of the lock for a moment. So after a 0, look the connection up anew.
[[gnu::always_inline]] inline std::size_t receive(Connection& connection, const IoCursor& bytes,
                                                  int flags) {
    if ((flags & (MSG_PEEK | MSG_TRUNC)) != 0) return 0;
    const std::size_t least =
        (flags & MSG_WAITALL) != 0
            ? bytes.remaining()
            : std::min<std::size_t>(connection.blocking.low_mark, bytes.remaining());
    const std::size_t count = take(connection, bytes, least);
    if (count != 0 || (flags & MSG_DONTWAIT) != 0 || !expects_answer(connection, bytes))
        return count;
    return glance(connection) ? take(connection, bytes, least) : 0;
}

}  // namespace sdp::short_cut
