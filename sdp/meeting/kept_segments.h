// Segments whose connections have ended, kept for the next between the same two processes.
#pragma once

#include <memory>

#include "fabric/shm/peer.h"
#include "fabric/shm/tenancy.h"
#include "os/bell.h"
#include "os/memory_meter.h"
#include "sdp/kernel/tcp.h"
#include "sdp/runtime/budget.h"

namespace sdp {

// Our end's hold on a segment, with what the meeting that made it found out.
struct HeldSegment {
    ~HeldSegment() {
        if (mapping) tenancy().retire();
    }
    [[nodiscard]] fabric::shm::Tenancy tenancy() const {
        return fabric::shm::Tenancy{mapping.data()};
    }

    runtime::Budget::Share share;
    os::Mapping mapping;
    std::shared_ptr<fabric::shm::Peer> peer;
    unsigned end;
    uid_t own_user, peer_user;
    // A reunion checks its peer by the mirrored four-tuple, which not every pair has.
    bool may_be_kept = true;
    // Of its last connection: the server's address, and whether that was ours.
    tcp::Address service{};
    bool accepted = false;
    Instant kept_since{};
    os::MemoryCharge charge_while_kept{};
};
using SegmentHold = std::unique_ptr<HeldSegment>;

namespace kept_segments {

// What its timers carry, where others have a connection's.
inline constexpr std::uint32_t cookie = os::Bell::no_cookie;

// Or else lets go of it.
void keep(SegmentHold segment);
// Of those that `wanted` says yes to, the one that was kept last.
SegmentHold take(bool (*wanted)(const HeldSegment& segment, void* context), void* context);
template <class Wanted>
SegmentHold take(Wanted wanted) {
    const auto ask = [](const HeldSegment& segment, void* context) -> bool {
        return (*static_cast<Wanted*>(context))(segment);
    };
    return take(ask, &wanted);
}

// These two give false if there was none.
bool drop_oldest();
bool drop_all();
void drop_those_with(pid_t peer);
void on_timer();

}  // namespace kept_segments
}  // namespace sdp
