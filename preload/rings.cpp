// The library maps each ring's queue for itself, since it does not see the program's mappings.
#include "preload/rings.h"

#include <cstring>
#include <map>
#include <memory>

#include "os/forever.h"
#include "preload/libc.h"
#include "preload/ring_requests.h"
#include "preload/startup.h"
#include "preload/tracking.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/unseen_rings.h"
#include "sdp/socket/process.h"

namespace sdp::preload::rings {
namespace {

// The kernel's io_uring_params.
struct Parameters {
    struct Offsets {
        std::uint32_t head, tail, mask, entries, flags, dropped, array, unused;
        std::uint64_t programs_memory;
    };
    std::uint32_t entries, completions, flags;
    std::array<std::uint32_t, 7> unused;
    Offsets of_queue, of_completions;
};
static_assert(sizeof(Parameters) == 120);

class Ring {
public:
    Ring(int fd, const Parameters& parameters) : parameters_{parameters} {
        constexpr off_t requests_offset = 0x1000'0000;
        const bool is_long = (parameters.flags & ring_flag::long_requests) != 0;
        // The counters share their memory with the completions.
        counters_ = map(fd, 0, parameters.of_completions.programs_memory,
                        std::max(parameters.of_queue.array + 4 * parameters.entries, 256U));
        requests_ = map(fd, requests_offset, parameters.of_queue.programs_memory,
                        std::size_t{parameters.entries} * (is_long ? 128 : 64));
    }
    Ring(const Ring&) = delete;
    Ring& operator=(const Ring&) = delete;
    ~Ring() {
        for (const Bytes part : {counters_, requests_}) {
            if (is_ours() && !part.empty()) os::sys(SYS_munmap, part.data(), part.size());
        }
    }

    [[nodiscard]] bool visible() const { return !counters_.empty() && !requests_.empty(); }
    void follow(std::uint32_t most) const {
        const Parameters::Offsets& where = parameters_.of_queue;
        const bool in_order = (parameters_.flags & ring_flag::no_array) != 0;
        const std::uint32_t head = __atomic_load_n(word_at(where.head), __ATOMIC_ACQUIRE);
        const std::uint32_t tail = __atomic_load_n(word_at(where.tail), __ATOMIC_ACQUIRE);
        follow_requests({requests_.data(), in_order ? nullptr : word_at(where.array),
                         parameters_.entries, parameters_.flags},
                        head, std::min(most, tail - head));
    }

private:
    [[nodiscard]] bool is_ours() const {
        return (parameters_.flags & ring_flag::programs_memory) == 0;
    }
    [[nodiscard]] Bytes map(int fd, off_t offset, std::uint64_t programs, std::size_t size) const {
        const long start = is_ours() ? os::sys(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE,
                                               MAP_SHARED, fd, offset)
                                     : static_cast<long>(programs);
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return start > 0 ? Bytes{reinterpret_cast<std::byte*>(start), size} : Bytes{};
    }
    [[nodiscard]] const std::uint32_t* word_at(std::uint32_t offset) const {
        return reinterpret_cast<const std::uint32_t*>(counters_.data() + offset);
    }

    const Parameters parameters_;
    Bytes counters_, requests_;
};

constinit os::Lock rings_lock;
// Made with the first ring.
constinit std::map<int, std::shared_ptr<const Ring>>* by_descriptor = nullptr;

SDP_FORK_PART(
    rings_part, runtime::Rank::bell_pool, [] { rings_lock.lock(); }, [] { rings_lock.unlock(); },
    [] { rings_lock.reset(); });

bool keep_in_sight(int fd, const Parameters& parameters) try {
    const Guard guard;
    auto ring = std::make_shared<const Ring>(fd, parameters);
    if (!ring->visible() || !table::reserve(fd)) return false;
    const std::lock_guard hold{rings_lock};
    if (by_descriptor == nullptr)
        by_descriptor = new std::remove_pointer_t<decltype(by_descriptor)>;
    (*by_descriptor)[fd] = std::move(ring);
    table::put(fd, Entry::ring());
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

// Keeps a ring mapped while another thread may close it.
class InUse {
public:
    explicit InUse(int fd) {
        const Guard guard;
        const std::lock_guard hold{rings_lock};
        if (table::at(fd) == Entry::ring()) ring_ = by_descriptor->find(fd)->second;
    }
    InUse(const InUse&) = delete;
    InUse& operator=(const InUse&) = delete;
    ~InUse() noexcept(false) {
        const Guard guard;
        ring_.reset();
    }
    [[nodiscard]] const Ring* get() const { return ring_.get(); }

private:
    std::shared_ptr<const Ring> ring_;
};

}  // namespace

void lose_sight(Trigger why) {
    if (!may_edit_table()) return;
    const Guard guard;
    process::pin_all_for_good(why);
}

bool admit(int fd, std::uint32_t flags) {
    if (ring_flag::hide_requests(flags)) {
        const bool polls = (flags & ring_flag::polls_itself) != 0;
        lose_sight(polls ? Trigger::polling_ring : Trigger::unseen_ring);
        return false;
    }
    if ((flags & ring_flag::no_descriptor) != 0 || process::filtered()) return true;
    forget_stale(fd);
    unseen_rings::Making::note(fd);
    return true;
}

long set_up(std::uint32_t entries, void* parameters) {
    const unseen_rings::Making making;
    const long result = os::sys(SYS_io_uring_setup, entries, parameters);
    if (result < 0 || !may_edit_table() || process::filtered()) return result;
    initialise();
    const auto fd = static_cast<int>(result);
    // The kernel takes it at any alignment.
    Parameters made{};
    std::memcpy(&made, parameters, sizeof made);
    if (admit(fd, made.flags) &&
        ((made.flags & ring_flag::no_descriptor) != 0 || !keep_in_sight(fd, made))) {
        lose_sight();
    }
    return result;
}

void before_enter(int fd, std::uint32_t count, std::uint32_t flags) {
    constexpr std::uint32_t by_registered_ring = 1U << 4U;
    if (count == 0 || !may_edit_table()) return;
    const InUse ring{(flags & by_registered_ring) == 0 ? fd : -1};
    if (ring.get() != nullptr) return ring.get()->follow(count);
    // It may have come through exec or in a message.
    if (process::refusal() == Reason::none) lose_sight();
}

void before_register(std::uint32_t operation, std::uint64_t argument, std::uint32_t count) {
    enum : std::uint32_t {
        files = 2,
        update = 6,
        restrictions = 11,
        tagged_files = 13,
        tagged_update = 14,
        resize = 33,
        filter = 37,
        by_registered_ring = 1U << 31U
    };
    // The layout of the three that have one.
    struct Arguments {
        std::uint32_t first, unused;
        std::uint64_t second, third;
        std::uint32_t fourth;
    };
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* given = reinterpret_cast<const Arguments*>(argument);
    operation &= ~by_registered_ring;
    if (operation == restrictions || operation == resize || operation >= filter)
        return lose_sight();
    if (given == nullptr) return;
    if (operation == files) pin_registered(argument, count);
    if (operation == update) pin_registered(given->second, count);
    if (operation == tagged_files) pin_registered(given->third, given->first);
    if (operation == tagged_update) pin_registered(given->second, given->fourth);
}

void forget(int fd) {
    const Guard guard;
    const std::lock_guard hold{rings_lock};
    table::put(fd, {});
    by_descriptor->erase(fd);
}

}  // namespace sdp::preload::rings
