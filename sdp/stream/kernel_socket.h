// All that a stream needs of the world besides its channel. The simulator has a fake of it.
#pragma once

#include <cstdint>
#include <optional>

#include "fabric/channel.h"

namespace sdp::stream {

// No member blocks. Events are poll's bits, and failures are negative errnos.
class KernelSocket {
public:
    // --- Bytes ---

    // `flags` may hold MSG_PEEK and MSG_TRUNC.
    virtual long receive(const IoCursor& into, std::size_t most, int flags) = 0;
    // Sends bytes that the source had accepted, beyond the program's own limits if need be.
    virtual long replay(ConstBytes bytes, bool more_follow) = 0;
    // Ends a run of those: the limits hold again, and nothing waits for a later write.
    virtual void push() = 0;
    // Sends the one byte of a filler, at once.
    virtual bool send_filler() = 0;

    // --- Offsets and room ---

    // In the whole stream, whoever moved the bytes. Nothing once a FIN has made them ambiguous.
    virtual std::optional<std::uint64_t> bytes_written() = 0;
    virtual std::optional<std::uint64_t> bytes_read() = 0;
    virtual std::size_t bytes_unread() = 0;
    virtual std::size_t bytes_unacknowledged() = 0;
    // About what the program could queue, with its own settings.
    virtual std::size_t usual_room() = 0;
    // Whether the kernel would raise that for a fast stream, as the program has set no limit.
    virtual bool room_tunes_itself() = 0;
    // What replay() is sure to take now.
    virtual std::size_t assured_room() = 0;

    // --- The end ---

    // Which of `events` hold, with POLLERR and POLLHUP.
    virtual std::uint32_t poll(std::uint32_t events) = 0;
    // A FIN or a reset has arrived. POLLRDHUP also follows our own SHUT_RD.
    virtual bool peer_has_finished() = 0;
    virtual void send_fin() = 0;
    virtual void shut_reading() = 0;
    virtual void reset() = 0;
    // While guarded, the socket resets when it is closed, as by our death.
    virtual void guard(bool on) = 0;
    // The same for good.
    virtual void reset_on_close() = 0;
    // By SO_LINGER.
    virtual bool program_wants_reset() = 0;

    // --- The processes at both ends ---

    // True if no thread of ours waits inside the kernel for that side, and none will from now on.
    virtual bool divert(fabric::Side side) = 0;
    // Whether a thread of ours may be writing to the kernel socket at this moment.
    virtual bool has_writer_in_kernel() = 0;
    // Whether another process may go on reading the socket when this one has closed it.
    virtual bool has_other_holders() = 0;
    // Whether the peer's death is sure to be told, even after its FIN.
    virtual bool watches_peer() = 0;
    virtual bool peer_is_alive() = 0;

protected:
    ~KernelSocket() = default;
};

}  // namespace sdp::stream
