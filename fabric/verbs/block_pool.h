// The registered blocks of one connection. They come in slabs of 1, 1, 2, 4 and so on, so that a
// stream needs few registrations and a trickle little memory.
#pragma once

#include <array>

#include "fabric/verbs/device.h"
#include "os/memory_meter.h"

namespace sdp::fabric::verbs {

// One thread at a time; but unregister() may run beside give_back().
class BlockPool {
public:
    static constexpr std::size_t payload_bytes = 64 << 10;
    // With room for a header.
    static constexpr std::size_t block_bytes = payload_bytes + 64;

    BlockPool(ibv_pd& domain, unsigned ordering) : domain_{domain}, ordering_{ordering} {}
    BlockPool(const BlockPool&) = delete;
    BlockPool& operator=(const BlockPool&) = delete;
    ~BlockPool();

    // Null if there is no more memory to pin.
    std::byte* take(Counters& counters);
    void give_back(const std::byte* block);
    void give_all_back();
    // For an address in any block.
    [[nodiscard]] std::uint32_t key_of(const std::byte* address) const;

    [[nodiscard]] bool empty() const { return pinned_ == 0; }
    // Lets go of the slabs that are not in use.
    void trim();
    // Before the domain goes. The blocks stay readable, and no more may be taken.
    void unregister();

    // Whether a pool that serves no connection should keep no slab.
    static bool is_scarce();
    static void after_fork_in_child();

private:
    struct Slab {
        os::Mapping memory;
        Registration registration;
        std::uint64_t taken = 0;  // a bit for each block
    };

    static constexpr std::size_t blocks_in(std::size_t slab) {
        return slab == 0 ? 1 : std::size_t{1} << (slab - 1);
    }
    [[nodiscard]] std::size_t slab_of(const std::byte* address) const;
    bool add_slab(std::size_t index, Counters& counters);
    void set_pinned(std::size_t bytes);

    ibv_pd& domain_;
    const unsigned ordering_;
    std::array<Slab, 8> slabs_;
    std::size_t pinned_ = 0;
    os::MemoryCharge charge_;
    unsigned refusals_left_ = 0;  // before the kernel is asked again
};

}  // namespace sdp::fabric::verbs
