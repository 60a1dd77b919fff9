// Sending one connection's stream back to TCP, and waiting for that.
#pragma once

#include "sdp/socket/connection.h"

namespace sdp::hand_back {

// None of these does anything to a connection that has no channel.
void begin(Connection& connection, stream::Cause cause);
// `in_a_hurry`: leaves to the peer whatever it can do by itself. `began` is when the caller started
// to wait, perhaps for other connections.
void await(Connection& connection, Instant began, Duration longest, bool in_a_hurry);
// Only until TCP has all that we have sent.
void await_outbound(Connection& connection);
// For one that the peer is just sending.
void await_filler(Connection& connection);
// A reader that is right behind empties the channel sooner than TCP could carry the rest.
void let_reader_catch_up(Connection& connection);

// Moves the stream to TCP for good, for all relatives. It waits until that is done.
void pin(Connection& connection, Grounds reason, Instant began = os::now());
// Its first half, which does not wait.
void begin_pin(Connection& connection, Grounds reason);
// Pins all for which `each` calls its argument, with one wait for them all.
template <class Each>
void pin_together(Grounds reason, Instant began, Each each) {
    each([=](Connection& connection) { begin_pin(connection, reason); });
    each([=](Connection& connection) { pin(connection, reason, began); });
}

// Before the program sets SO_SNDBUF. It may wait for a replay that would not fit afterwards.
void before_send_buffer_change(Connection& connection);

}  // namespace sdp::hand_back
