// What goes into a stream, and what comes out.
#pragma once

#include <variant>

#include "sdp/stats/reason.h"
#include "transfer/call.h"

namespace sdp::stream {

// Why a stream goes back to TCP.
enum class Cause : std::uint8_t {
    moving,      // it goes on, perhaps in another program
    closing,     // this process is done with it
    last_close,  // and nobody else has it
};

// What the proof of the other end allows the outbound direction.
enum class Licence : std::uint8_t {
    none,
    hold,  // to accept bytes, and pass them on to TCP as Release says
    offload,
};

namespace event {

// The channel may have something new.
struct News {};
// The proof of the other end has come this far.
struct Permit {
    bool inbound;
    Licence outbound;
};
// So many of the held bytes may go to TCP.
struct Release {
    std::size_t count;
};
// The kernel socket has had these events, perhaps long ago.
struct SocketEvents {
    std::uint32_t events;
};
struct PeerDied {};
// The program has set an option that bears on the socket's room.
struct RoomChanged {};

struct HandBack {
    Cause cause;
};
// The same for the sake of our writer. What the peer has sent stays readable, whatever it does.
struct Spill {};
// Before the kernel's shutdown, which for reading must wait while a filler is expected. `waiting`
// is a send that another thread has under way, and that waits for the reader where TCP would have
// taken its bytes.
struct ShutDown {
    bool reading, writing;
    transfer::SendCall* waiting;
    Instant now;
};
// The first Tick from then on gives up.
struct Deadline {
    Instant until;
};
// Some time has passed. It ends a wait for the peer's replay, if that has become safe.
struct Tick {
    Instant now;
};
// The process is exiting: leaves to the peer whatever the peer can do by itself.
struct Hurry {};
// Ends the hand-back now, by a reset if nothing else will do.
struct GiveUp {
    bool trusts_peer = false;  // to replay, although it has not begun to
};
// The peer does not answer, so the stream goes on without the channel. Only where a stop needs one.
struct FailOver {};
struct Reset {
    Reason reason;
};

}  // namespace event

using Event =
    std::variant<event::News, event::Permit, event::Release, event::SocketEvents, event::PeerDied,
                 event::RoomChanged, event::HandBack, event::ShutDown, event::Deadline, event::Tick,
                 event::Hurry, event::GiveUp, event::Reset, event::Spill, event::FailOver>;

// What the stream's owner must now do.
struct Effects {
    // One bit for each change of state, as transition() numbers them.
    std::uint64_t inbound_transitions = 0;
    std::uint64_t outbound_transitions = 0;
    // Count these as carried by TCP.
    std::size_t replayed = 0;
    std::size_t read_from_tcp = 0;
    // An errno that the kernel has given us, and that is the application's to see.
    int error = 0;
    // Wake the waiters of these sides.
    std::uint8_t wake = 0;
    // The peer left with our bytes unread, but its FIN may come before its reset.
    bool expect_reset = false;
    // Keep the connection on TCP from now on.
    Reason pin = Reason::none;
    bool was_reset = false;
    // The channel was lost while it carried the stream.
    bool failed_over = false;

    bool operator==(const Effects&) const = default;
};

constexpr std::uint64_t transition(std::size_t from, std::size_t to) {
    return std::uint64_t{1} << (from * 8 + to);
}

}  // namespace sdp::stream
