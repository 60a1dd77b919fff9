// Remote reads and writes between two processes, and sharing the work of one between both.
#pragma once

#include <optional>

#include "fabric/channel.h"
#include "fabric/shm/peer.h"
#include "fabric/shm/segment.h"
#include "fabric/shm/waker.h"

namespace sdp::fabric::shm {

// A read counts only once it is committed to the slot, so its source can revoke at any time.
// A write cannot be undone, so the writer claims the slot first, and the sink waits a claim out.
class DirectCopy {
public:
    DirectCopy(Control& control, unsigned end, const Peer& peer, Waker& waker);

    [[nodiscard]] bool possible() const { return peer_.may_copy() && !denied_ && peer_says() == 0; }
    // The kernel refused one end a copy.
    [[nodiscard]] bool denied() const { return denied_ || peer_says() == refused_by_kernel; }

    std::optional<Region> expose(Bytes buffer, Access access);
    std::optional<std::size_t> revoke(Access access);
    bool assist(Access access);

    void start_read(const Region& remote, std::size_t offset, Bytes local, bool may_share);
    Completion poll_read();
    Completion write(const Region& remote, ConstBytes local, bool may_share);

    // Needs no lock.
    [[nodiscard]] bool has_news(Side side) const;

private:
    struct Exposed {
        CopySlot& slot;
        Bytes buffer{};
        std::atomic<bool> live{false};
    };
    struct Read {
        CopySlot* slot = nullptr;
        std::uint64_t claimed = 0;  // the slot's word while we read
        std::uint64_t share_address = 0;
        Bytes local;
        std::size_t shared = 0;  // so much of it, from the start, was offered to the source
        bool failed = false;
    };

    bool assist(Exposed& own, Access access);
    // Why the peer cannot copy, or 0.
    enum Obstacle : std::uint32_t { refused_by_kernel = 1, out_of_reach };
    [[nodiscard]] std::uint32_t peer_says() const {
        return waker_.own().copies_denied.load(std::memory_order_relaxed);
    }
    bool succeeded(long result);
    void offer_share(CopySlot& slot, std::size_t offset, ConstBytes local, Side helper);
    bool finish_shared_write(std::uint64_t address, ConstBytes rest, Duration patience);

    const std::array<CopySlot*, most_readable> peer_sources_;
    CopySlot& peer_sink_;
    const Peer& peer_;
    Waker& waker_;
    std::array<Exposed, most_readable> sources_;
    std::uint8_t oldest_source_ = 0;
    Exposed sink_;
    std::uint32_t last_key_ = 0;
    bool denied_ = false;
    std::atomic<const CopySlot*> awaited_share_{nullptr};
    Read read_;
    Completion read_result_;
};

}  // namespace sdp::fabric::shm
