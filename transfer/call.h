// What a send or receive call hands to the protocol, and what it gets back.
#pragma once

#include <cstdint>
#include <utility>

#include "os/clock.h"
#include "os/io_cursor.h"

namespace sdp::transfer {

// The protocol may keep a pointer to a call until settle() has said yes to it.
struct SendCall {
    IoCursor bytes;
    bool may_wait = false;   // it may block, and so may advertise
    bool copy_only = false;  // BCopy for the rest of this call
    Instant patience = never;
};

struct ReceiveCall {
    IoCursor bytes;
    bool may_wait = false;  // it may block, and so may lend its buffer
    bool peek = false;
    bool discard = false;
    bool asked_to_lend = false;  // back-off counts calls, not the looks of one call
    bool lent = false;           // its last SinkAvail was written, so it may lend again
};

struct Step {
    enum class Kind : std::uint8_t {
        done,     // all bytes have moved
        blocked,  // no room, or no bytes: TCP would block too
        waiting,  // on the peer or the fabric, where TCP would not: call again by `until`
    };
    Kind kind = Kind::done;
    Instant until = never;
};

// Bytes by mode.
struct Tally {
    std::uint64_t bcopy = 0, srcavail = 0, sinkavail = 0;
    std::uint64_t adverts = 0, cancels = 0;
};

}  // namespace sdp::transfer
