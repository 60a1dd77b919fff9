// Leaves a host alone for a while when meetings with it keep failing.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "sdp/reason.h"
#include "sdp/tcp.h"

namespace sdp {

// It remembers only the hosts that failed last. The owner serialises calls.
class HostBackoff {
public:
    using Host = decltype(tcp::Address::host);

    static constexpr unsigned free_failures = 3;
    static constexpr Duration first_pause = std::chrono::seconds{1};
    static constexpr unsigned most_doublings = 6;

    // The last failure's reason, while the host is to be left alone.
    [[nodiscard]] std::optional<Reason> refusal(const Host& host, Instant now) const {
        const auto* entry = std::ranges::find(entries_, host, &Entry::host);
        if (entry == entries_.end() || now >= entry->until) return std::nullopt;
        return entry->reason;
    }

    void failed(const Host& host, Reason reason, Instant now) {
        auto* entry = std::ranges::find(entries_, host, &Entry::host);
        if (entry == entries_.end()) {
            entry = std::ranges::min_element(entries_, {}, &Entry::until);
            *entry = {.host = host};
        }
        // Attempts that were already under way when the pause began say nothing new.
        if (now < entry->until) return;
        entry->reason = reason;
        entry->until = now;
        if (++entry->failures <= free_failures) return;
        const unsigned doublings = std::min(entry->failures - free_failures - 1, most_doublings);
        entry->until += first_pause * (1U << doublings);
    }

    void succeeded(const Host& host) {
        auto* entry = std::ranges::find(entries_, host, &Entry::host);
        if (entry != entries_.end()) *entry = {};
    }

private:
    struct Entry {
        Host host{};
        unsigned failures = 0;
        Reason reason = Reason::none;
        Instant until{};
    };
    std::array<Entry, 64> entries_{};
};

}  // namespace sdp
