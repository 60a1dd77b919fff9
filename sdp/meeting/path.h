// What a meeting yields: a channel to a candidate, with all else in which the fabrics differ.
#pragma once

#include <memory>

#include "fabric/channel.h"
#include "sdp/kernel/tcp.h"
#include "sdp/meeting/candidate.h"
#include "sdp/stats/record.h"

namespace sdp {

namespace fabric::shm {
class ShmChannel;
}
namespace fabric::verbs {
class EventLine;
}

class Path {
public:
    Path() = default;
    Path(const Path&) = delete;
    Path& operator=(const Path&) = delete;
    virtual ~Path() = default;

    // Why only BCopy is possible, or none.
    [[nodiscard]] virtual Reason zero_copy_reason() const = 0;
    // Whether the peer's death is sure to be told, even after its FIN.
    [[nodiscard]] virtual bool watches_peer() const { return true; }
    [[nodiscard]] virtual bool peer_is_alive() const { return true; }
    [[nodiscard]] virtual bool leads_to(pid_t /*pid*/) const { return false; }
    // Whether an end has given it up, and for a meeting that must not lead to it again.
    [[nodiscard]] virtual bool abandoned() const { return false; }
    virtual void abandon() {}
    // Whether the peer has rung for any of these sides, which were armed with a bell.
    [[nodiscard]] virtual bool has_rung(unsigned /*sides*/) const { return false; }
    // As the channel's arm(). Whoever hears one ring for a `batch` other than 0 looks at all that
    // was armed in it, so the peer may save the rest.
    virtual void arm(fabric::Side side, std::uint64_t bell, std::uint64_t /*batch*/) {
        channel->arm(side, bell);
    }
    // Saves the peer the ring, if it has not rung yet.
    virtual void disarm(unsigned /*sides*/) {}
    // To be called at each ring and timer for the connection, before its stream's step.
    virtual void tend(bool /*expects_word*/) {}
    // Whether tend() must come at the next tick, even if no word is expected.
    [[nodiscard]] virtual bool wants_tick() const { return false; }

    std::unique_ptr<fabric::Channel> channel;
    // The same, if the short cut for small messages can use it.
    fabric::shm::ShmChannel* short_cut = nullptr;
    // Where its events arrive, if they come from a device. It outlives the path.
    fabric::verbs::EventLine* line = nullptr;
    tcp::FourTuple ends;
    // The candidate's socket does not mirror `ends` in our namespace. The proof takes it over.
    bool indirect = false;
    std::unique_ptr<Candidate> candidate;
    FabricKind kind = FabricKind::none;
    Reason if_channel_fails = Reason::peer_left;
    bool speaks_first = false;
    bool was_kept = false;  // from an earlier connection
    bool trusted = false;   // the candidate could take this connection anyway
    // Else its messages reach the runtime, or whichever of our calls takes them in.
    bool peer_wakes_sleepers = false;
};

}  // namespace sdp
