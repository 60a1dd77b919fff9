// Sending and receiving on a tracked connection, whichever way its bytes go.
#pragma once

#include <sys/epoll.h>

#include <climits>

#include "os/io_cursor.h"
#include "sdp/runtime/code_survey.h"
#include "sdp/socket/connection.h"
#include "sdp/socket/lock_step.h"

namespace sdp {

// The caller should make the call on the kernel socket itself, as a KernelCall.
inline constexpr long use_kernel = LONG_MIN;

// A flag for send_stream: the application's call has bytes to report already, so no signal restarts
// it.
inline constexpr int continues_a_call = 1 << 23;

// Both need the lock held, and let go of it while they wait. `flags` are those of send and recv.
// They return a count, a negative errno, or use_kernel; and never raise SIGPIPE.
long send_stream(Connection& connection, IoCursor bytes, int flags);
long receive_stream(Connection& connection, IoCursor bytes, int flags);

// Has `read` put bytes straight into the channel, and never waits for room. It returns what that
// gave, a count or a negative errno; 0 if the bytes must go another way.
template <class Read>
long send_in_place(Connection& connection, std::size_t most, Read read) {
    if (!code_survey::all_is_harmless()) lock_step::before_send(connection);
    Offload* offload = connection.offload.get();
    if (offload == nullptr || code_survey::found_ring_code()) return 0;
    long got = 0;
    offload->attempt([&](stream::Stream& stream) {
        stream.send_filled(most, [&](Bytes room) {
            got = read(as_iovec(room));
            return static_cast<std::size_t>(std::max(got, 0L));
        });
        return stream::Attempt{stream::Next::finish};
    });
    if (got > 0) offload->note(connection.traffic.activity(fabric::writers));
    return got;
}

// Each counts a call of this size, and says whether the above would leave it to the kernel.
bool send_goes_to_kernel(Connection& connection, std::size_t size);
bool receive_goes_to_kernel(Connection& connection, std::size_t size, int flags);

// A call or a poll on the kernel socket, which keeps its side on TCP. It is made and destroyed with
// the lock held.
class KernelCall {
public:
    KernelCall(Connection& connection, fabric::Side side)
        : connection_{connection}, side_{side}, held_{connection} {
        ++connection.calls.in_kernel(side);
        // Counted first, so that a relative who is just about to offload sees either us or nothing.
        connection.share.relatives.add_watchers(1);
        connection.use();
    }
    KernelCall(const KernelCall&) = delete;
    KernelCall& operator=(const KernelCall&) = delete;
    ~KernelCall() {
        --connection_.calls.in_kernel(side_);
        connection_.share.relatives.add_watchers(-1);
        if (connection_.offload) connection_.offload->step(stream::event::News{});
    }

    // Counts what the call moved.
    void moved(std::size_t bytes) const { count_tcp(connection_, side_, bytes); }
    // A read gave end-of-file. Returns an errno to give in its place, or 0.
    [[nodiscard]] int at_end_of_file(bool peeked) const {
        // A receive of nothing counts as a peek, and gives 0 also when bytes are waiting.
        if (peeked && tcp::bytes_unread(connection_.fd()) > 0) return 0;
        // The runtime may be late with that news.
        if (connection_.offload && !connection_.offload->stream.tcp_ended())
            connection_.offload->step(stream::event::SocketEvents{EPOLLRDHUP});
        return connection_.error.take(connection_.fd());
    }

    static void count_tcp(Connection& connection, fabric::Side side, std::size_t bytes) {
        Record& record = connection.account.record();
        (side == fabric::readers ? record.received : record.sent).tcp += bytes;
        connection.schedule.count_bytes(bytes);
    }

private:
    Connection& connection_;
    const fabric::Side side_;
    const Held held_;
};

}  // namespace sdp
