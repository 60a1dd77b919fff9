// Growing and shrinking by slabs.
#include "fabric/verbs/block_pool.h"

#include <bit>
#include <functional>

#include "fabric/verbs/host.h"

namespace sdp::fabric::verbs {
namespace {

// For all connections together. The others go on with their small buffers.
constexpr std::size_t most_pinned = 256 << 20;
constexpr unsigned refusals_in_a_row = 1024;

constinit std::atomic<std::size_t> pinned_by_all{0};

// The other half of the limit is for new connections, and for the callers' buffers.
std::size_t allowance() { return std::min(most_pinned, locked_memory_limit() / 2); }

}  // namespace

BlockPool::~BlockPool() { set_pinned(0); }

void BlockPool::after_fork_in_child() { pinned_by_all = 0; }

bool BlockPool::is_scarce() { return pinned_by_all > allowance() / 2; }

void BlockPool::set_pinned(std::size_t bytes) {
    pinned_by_all += bytes - std::exchange(pinned_, bytes);
    charge_.set(bytes);
}

bool BlockPool::add_slab(std::size_t index, Counters& counters) {
    const std::size_t size = blocks_in(index) * block_bytes;
    if (pinned_by_all + size > allowance() || !os::buffer_memory.allows(size, os::Need::more)) {
        return false;
    }
    os::Mapping memory = map_for_device(size);
    Slab& slab = slabs_[index];
    if (memory) {
        slab.registration =
            register_memory(domain_, {memory.data(), size}, IBV_ACCESS_LOCAL_WRITE | ordering_);
    }
    if (!slab.registration) return false;
    slab.memory = std::move(memory);
    set_pinned(pinned_ + size);
    ++counters.registrations;
    return true;
}

std::byte* BlockPool::take(Counters& counters) {
    const auto take_from = [this](std::size_t index) {
        Slab& slab = slabs_[index];
        const auto block = static_cast<std::size_t>(std::countr_one(slab.taken));
        if (!slab.memory || block >= blocks_in(index)) return static_cast<std::byte*>(nullptr);
        slab.taken |= std::uint64_t{1} << block;
        return slab.memory.data() + block * block_bytes;
    };
    for (std::size_t index = 0; index < slabs_.size(); ++index) {
        if (std::byte* block = take_from(index)) return block;
    }
    if (refusals_left_ > 0 && --refusals_left_ > 0) return nullptr;
    std::size_t index = 0;
    while (index < slabs_.size() && slabs_[index].memory) ++index;
    if (index < slabs_.size() && add_slab(index, counters)) return take_from(index);
    refusals_left_ = refusals_in_a_row;
    return nullptr;
}

std::size_t BlockPool::slab_of(const std::byte* address) const {
    const std::less<const std::byte*> before;
    for (std::size_t index = 0;; ++index) {
        const std::byte* start = slabs_[index].memory.data();
        if (start != nullptr && !before(address, start) &&
            before(address, start + blocks_in(index) * block_bytes)) {
            return index;
        }
    }
}

void BlockPool::give_back(const std::byte* block) {
    Slab& slab = slabs_[slab_of(block)];
    const auto offset = static_cast<std::size_t>(block - slab.memory.data());
    slab.taken &= ~(std::uint64_t{1} << (offset / block_bytes));
}

void BlockPool::give_all_back() {
    for (Slab& slab : slabs_) slab.taken = 0;
    refusals_left_ = 0;
}

std::uint32_t BlockPool::key_of(const std::byte* address) const {
    return slabs_[slab_of(address)].registration->lkey;
}

void BlockPool::trim() {
    for (std::size_t index = 0; index < slabs_.size(); ++index) {
        Slab& slab = slabs_[index];
        if (!slab.memory || slab.taken != 0) continue;
        slab.registration.reset();
        slab.memory = {};
        set_pinned(pinned_ - blocks_in(index) * block_bytes);
    }
    refusals_left_ = 0;
}

void BlockPool::unregister() {
    for (Slab& slab : slabs_) slab.registration.reset();
}

}  // namespace sdp::fabric::verbs
