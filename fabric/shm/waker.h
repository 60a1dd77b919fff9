// Arming our own wake-ups, and delivering the peer's.
#pragma once

#include <utility>

#include "fabric/channel.h"
#include "fabric/shm/peer.h"
#include "fabric/shm/segment.h"
#include "os/lock.h"

namespace sdp::fabric::shm {

class Waker {
public:
    Waker(WakeState& own, WakeState& peer, Peer& process, Counters& counters)
        : own_{own}, peer_{peer}, process_{process}, counters_{counters} {}

    [[nodiscard]] WakeState& own() const { return own_; }
    [[nodiscard]] WakeState& peer() const { return peer_; }

    // The sleeper arms and then looks; the waker publishes and then checks. With a full fence
    // between the two steps on both sides, one of them sees the other.
    void arm(Side side, std::uint64_t bell, std::uint64_t batch) {
        for (unsigned i = 0; i < 2 && bell != 0; ++i) {
            if ((side & (1U << i)) == 0) continue;
            own_.bell[i].store(bell, std::memory_order_relaxed);
            own_.batch[i].store(batch, std::memory_order_relaxed);
        }
        own_.armed.fetch_or(bell == 0 ? side : side << 2U);
        fence();
    }

    void wake(Side side) {
        fence();
        if (is_armed(side)) [[unlikely]]
            deliver(side);
    }

    // For a caller whose last store was itself a full fence.
    [[nodiscard]] bool is_armed(Side side) const { return (peer_.armed.load() & mask(side)) != 0; }

    void deliver(Side side) {
        const std::uint32_t armed = peer_.armed.fetch_and(~mask(side)) & mask(side);
        std::pair<std::uint64_t, std::uint64_t> rung{};
        for (unsigned i = 0; i < 2; ++i) {
            if ((armed & (1U << i)) != 0) {
                peer_.futex[i].fetch_add(1);
                os::futex_wake_all(peer_.futex[i]);
                ++counters_.wakeups;
            }
            if ((armed & (4U << i)) == 0) continue;
            const std::uint64_t bell = peer_.bell[i].load(std::memory_order_relaxed);
            const std::uint64_t batch = peer_.batch[i].load(std::memory_order_relaxed);
            if (process_.was_rung(bell, batch)) continue;
            // The first side's ring may have let the peer arm anew, in a batch that it did not end.
            const std::pair both{bell, batch};
            if (both != rung && !ring(bell)) continue;
            rung = both;
            process_.note_ring(bell, batch);
        }
    }

    // As Peer::ring.
    bool ring(std::uint64_t bell) {
        if (bell == 0) return true;
        ++counters_.wakeups;
        return process_.ring(bell, peer_.cookie.load(std::memory_order_relaxed));
    }
    void ring_service() { ring(peer_.service_bell.load()); }

private:
    static constexpr std::uint32_t mask(Side side) { return side | side << 2U; }

    void fence() {
#if defined(__SANITIZE_THREAD__)
        // ThreadSanitizer does not model fences, but does model this.
        own_.armed.fetch_add(0);
#else
        std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
    }

    WakeState& own_;
    WakeState& peer_;
    Peer& process_;
    Counters& counters_;
};

}  // namespace sdp::fabric::shm
