// Where kits come from, and where they wait for the next connection.
#pragma once

#include <list>

#include "fabric/verbs/kit.h"

namespace sdp::fabric::verbs {

// Its members need the hub unlocked.
class Depot {
public:
    // On the crew's thread. The kit is open, and hears of its device's events as `cookie`.
    Failure lend(const std::shared_ptr<Device>& device, EventLine& line, bool relaxed_ordering,
                 std::uint32_t cookie, std::uint8_t port, KitLoan& loan);
    // On the dispatcher's. Returns when to call again.
    Instant tend(Instant now) noexcept;
    // Once nobody dispatches any more: destroys all that are not lent.
    void empty_out(Crew& crew) noexcept;

private:
    struct Slot {
        std::unique_ptr<Kit> kit;
        Instant since{};
    };
    // A kit keeps its slot, so that taking it back needs no memory.
    using Slots = std::list<Slot>;

    static void take_back(Kit* kit);
    void move(Kit& kit, Slots& from, Slots& to);
    Kit* take_spare(const Device& device, const EventLine& line, unsigned ordering);
    Instant see_off(Instant now);
    Instant clear_out(Instant now);
    void put_away(Kit& kit);

    // The hub's lock guards these.
    Slots lent_;
    Slots leaving_;  // their last message may still be on its way
    Slots in_hand_;  // of the crew
    Slots spare_;    // the oldest first
    Slots broken_;
};

// Makes what a connection from `own` would need, for a check of the host.
Failure try_device(const Address& own);

}  // namespace sdp::fabric::verbs
