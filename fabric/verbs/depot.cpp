// A kit's way from one connection to the next.
#include "fabric/verbs/depot.h"

#include "os/nap.h"

#include <algorithm>

namespace sdp::fabric::verbs {
namespace {

using namespace std::chrono_literals;

// For a last message. If it is lost, the peer only has to find its own way back to TCP.
constexpr Duration longest_linger = 2s;
constexpr Duration keeping_time = 10s;
constexpr std::size_t most_spare = 32;
// In Linux 6.1, rxe can raise an event for a queue that is being destroyed, and libibverbs would
// then follow a pointer to freed memory. So a queue first rests for this long.
constexpr Duration rest = 500ms;

bool last_send_has_left(Kit& kit) {
    std::array<ibv_wc, SendWindow::most_requests> found;  // NOLINT(*-member-init)
    if (!kit.last_awaited || kit.alarmed) return true;
    const int count = kit.pair.sent().poll(found);
    return count < 0 || std::ranges::any_of(std::span{found}.first(count), [&](const ibv_wc& each) {
               return each.status != IBV_WC_SUCCESS || each.wr_id >= *kit.last_awaited;
           });
}

}  // namespace

void Depot::move(Kit& kit, Slots& from, Slots& to) {
    const auto slot = std::ranges::find(from, &kit, [](Slot& each) { return each.kit.get(); });
    slot->since = os::now();
    to.splice(to.end(), from, slot);
}

// The newest, since the oldest should be left to expire.
Kit* Depot::take_spare(const Device& device, const EventLine& line, unsigned ordering) {
    const Hub::Locked locked;
    const auto slot = std::find_if(spare_.rbegin(), spare_.rend(), [&](const Slot& each) {
        const Kit& kit = *each.kit;
        return kit.device.get() == &device && &kit.line == &line && kit.ordering == ordering;
    });
    if (slot == spare_.rend()) return nullptr;
    Kit& kit = *slot->kit;
    move(kit, spare_, in_hand_);
    return &kit;
}

Failure Depot::lend(const std::shared_ptr<Device>& device, EventLine& line, bool relaxed_ordering,
                    std::uint32_t cookie, std::uint8_t port, KitLoan& loan) {
    Slots fresh;
    fresh.push_back({std::make_unique<Kit>(device, line, relaxed_ordering)});
    Kit* const spare = take_spare(*device, line, fresh.front().kit->ordering);
    Kit& kit = spare != nullptr ? *spare : *fresh.front().kit;
    const Failure failure = spare != nullptr ? Failure::none : kit.open();
    kit.cookie = kit.pair.sent().cookie = kit.pair.received().cookie = cookie;
    kit.port = port;
    const Hub::Locked locked;
    Hub& hub = Hub::get();
    if (failure != Failure::none) {
        // It has had no event, and goes at once. The next attempt may find room without the spares.
        broken_.splice(broken_.end(), spare_);
        hub.wake_at(os::now());
        return failure;
    }
    move(kit, spare != nullptr ? in_hand_ : fresh, lent_);
    kit.alarmed = false;
    loan = {&kit, take_back};
    if (device->lost) return Failure::no_rdma;
    hub.watchers.insert(&kit);
    return Failure::none;
}

void Depot::take_back(Kit* kit) {
    const Hub::Locked locked;
    Depot& depot = Hub::get().depot();
    depot.move(*kit, depot.lent_, depot.leaving_);
    Hub::get().wake_at(os::now());
}

void Depot::put_away(Kit& kit) {
    kit.device->refresh_descriptors();
    kit.id.reset();
    kit.pair.halt();
    {
        const Hub::Locked locked;
        Hub::get().watchers.erase(&kit);
    }
    // Where the device is lost, the channel may still have its blocks.
    const bool fit = !kit.is_spoilt && !kit.device->lost && kit.clean();
    const Hub::Locked locked;
    move(kit, in_hand_, fit ? spare_ : broken_);
    Hub::get().wake_at(os::now());
}

Instant Depot::see_off(Instant now) {
    Instant next = never;
    for (Kit* ready = nullptr;; Hub::get().in_background([this, ready] { put_away(*ready); })) {
        const Hub::Locked locked;
        const auto slot = std::ranges::find_if(leaving_, [&](Slot& each) {
            if (now >= each.since + longest_linger || last_send_has_left(*each.kit)) return true;
            next = std::min(next, now + 100us + (now - std::min(now, each.since)) / 2);
            return false;
        });
        if (slot == leaving_.end()) return next;
        ready = slot->kit.get();
        move(*ready, leaving_, in_hand_);
    }
}

Instant Depot::clear_out(Instant now) {
    auto expired = std::make_shared<Slots>();
    Instant next = never;
    {
        const Hub::Locked locked;
        for (Slots* slots : {&spare_, &broken_}) {
            for (auto slot = slots->begin(); slot != slots->end();) {
                const bool wanted =
                    slots == &spare_ && slots->size() <= most_spare && !slot->kit->device->lost;
                const Instant due = slot->since + (wanted ? keeping_time : rest);
                if (due > now) next = std::min(next, due);
                const auto present = slot++;
                if (due <= now) expired->splice(expired->end(), *slots, present);
            }
        }
    }
    if (!expired->empty()) Hub::get().in_background([expired] { expired->clear(); });
    return next;
}

Instant Depot::tend(Instant now) noexcept try {
    const Instant next = see_off(now);
    return std::min(next, clear_out(now));
} catch (const std::bad_alloc&) {
    return now + rest;
}

void Depot::empty_out(Crew& crew) noexcept try {
    crew.work_here();
    for (Instant next = see_off(os::now()); next != never; next = see_off(os::now()))
        os::nap(next - os::now());
    crew.work_here();
    clear_out(never);
    crew.work_here();
} catch (const std::bad_alloc&) {
    return;  // the rest stays pinned
}

Failure try_device(const Address& own) {
    std::shared_ptr<EventLine> line;
    std::shared_ptr<Device> device;
    Failure failure = Hub::open();
    if (failure == Failure::none) failure = Hub::get().prepare(own, line, &device);
    return failure == Failure::none ? Kit{device, *line, true}.open() : failure;
}

}  // namespace sdp::fabric::verbs
