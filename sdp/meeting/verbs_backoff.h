// Decides when a client's host may be dialled: a few times at once, and rarely while that keeps
// failing.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "sdp/kernel/tcp.h"
#include "sdp/stats/reason.h"

namespace sdp {

// Each of our services has its own account of a host, since NAT or a firewall may stand before one
// alone. It remembers only those that were dialled last. The owner serialises calls.
class HostBackoff {
public:
    struct Host {
        decltype(tcp::Address::host) client{};
        tcp::Address service{};  // what it connected to

        bool operator==(const Host&) const = default;
    };

    // More would only queue at the other host, until they timed out and counted as failures.
    static constexpr std::size_t most_at_once = 8;
    static constexpr unsigned free_failures = 3;
    static constexpr Duration first_pause = std::chrono::seconds{1};
    static constexpr unsigned most_doublings = 6;

    // Nothing if the caller may dial; else the reason to show until it asks again. The turn lapses
    // by itself at `ends`, since a forked child inherits turns that it will never return.
    [[nodiscard]] std::optional<Reason> take_turn(const Host& host, Instant now, Instant ends) {
        Entry& entry = entry_for(host);
        const bool suspect = entry.failures > free_failures;
        const auto taken = static_cast<std::size_t>(
            std::ranges::count_if(entry.turns, [now](Instant turn) { return turn > now; }));
        if (now < entry.until || taken >= (suspect ? 1 : most_at_once)) {
            return suspect ? entry.reason : Reason::meeting;
        }
        *std::ranges::min_element(entry.turns) = ends;
        return std::nullopt;
    }

    void return_turn(const Host& host, Instant ends) {
        Entry& entry = entry_for(host);
        auto* turn = std::ranges::find(entry.turns, ends);
        if (turn != entry.turns.end()) *turn = {};
    }

    void failed(const Host& host, Reason reason, Instant now) {
        Entry& entry = entry_for(host);
        // Attempts that were already under way when the pause began say nothing new.
        if (now < entry.until) return;
        entry.reason = reason;
        if (++entry.failures <= free_failures) return;
        const unsigned doublings = std::min(entry.failures - free_failures - 1, most_doublings);
        entry.until = now + first_pause * (1U << doublings);
    }

    void succeeded(const Host& host) {
        Entry& entry = entry_for(host);
        entry.failures = 0;
        entry.until = {};
    }

private:
    struct Entry {
        Host host{};
        std::uint64_t last_use = 0;
        unsigned failures = 0;
        Reason reason = Reason::none;
        Instant until{};
        std::array<Instant, most_at_once> turns{};
    };

    Entry& entry_for(const Host& host) {
        auto* entry = std::ranges::find(entries_, host, &Entry::host);
        if (entry == entries_.end()) {
            entry = std::ranges::min_element(entries_, {}, &Entry::last_use);
            *entry = {.host = host};
        }
        entry->last_use = ++uses_;
        return *entry;
    }

    std::array<Entry, 64> entries_{};
    std::uint64_t uses_ = 0;
};

}  // namespace sdp
