// Counting outcomes, and weighing the records of one socket.
#include "tools/sdp/outcomes.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace sdp::tools {
namespace {

Counts counts_of(std::array<std::uint64_t, 64> by_reason, std::span<const std::uint64_t> triggers) {
    Counts counts;
    // One that only a later release knows stays with its reason.
    for (std::size_t number = 1; number < reasons_of_triggers.size(); ++number) {
        const Reason reason = reasons_of_triggers[number];
        std::uint64_t& left = by_reason[static_cast<std::size_t>(reason)];
        const std::uint64_t count = std::min(triggers[number], left);
        left -= count;
        if (count != 0) counts[{reason, static_cast<Trigger>(number)}] = count;
    }
    for (std::size_t number = 0; number < by_reason.size(); ++number) {
        if (by_reason[number] != 0) counts[{static_cast<Reason>(number)}] = by_reason[number];
    }
    return counts;
}

void subtract(Counts& counts, const Counts& fewer) {
    for (const auto& [cause, count] : fewer) {
        std::uint64_t& left = counts[cause];
        left -= std::min(left, count);
        if (left == 0) counts.erase(cause);
    }
}

enum class Weight : std::uint8_t {
    hardly_used,
    gave_away,
    used,
    offloaded_and_gave_away,
    offloaded,
    was_stopped,
};

Weight weight_of(const Record& record) {
    const bool offloaded = record.was_offloaded != 0;
    // Moving a socket to descriptor 0 or 1 is how inetd and its like hand it on.
    if (record.reason == Reason::exec || record.reason == Reason::passed ||
        (record.trigger == Trigger::standard_descriptor && record.inherited == 0)) {
        return offloaded ? Weight::offloaded_and_gave_away : Weight::gave_away;
    }
    if (offloaded) return was_handed_back(record) ? Weight::was_stopped : Weight::offloaded;
    switch (record.reason) {
        case Reason::not_busy:
            return record.inherited != 0 ? Weight::used : Weight::hardly_used;
        case Reason::none:
        case Reason::meeting:
        case Reason::no_peer:
        case Reason::peer_left:
        case Reason::inherited:
            return Weight::used;
        default:
            return Weight::was_stopped;
    }
}

}  // namespace

std::string Cause::text() const {
    return trigger == Trigger::none ? std::string{code()}
                                    : fmt::format("{} ({})", code(), name_of(trigger));
}

void Outcomes::add(const Outcomes& more) {
    offloaded += more.offloaded;
    for (const auto& [cause, count] : more.handed_back) handed_back[cause] += count;
    for (const auto& [cause, count] : more.stayed) stayed[cause] += count;
}

void Outcomes::remove(const Outcomes& fewer) {
    offloaded -= std::min(offloaded, fewer.offloaded);
    subtract(handed_back, fewer.handed_back);
    subtract(stayed, fewer.stayed);
}

Outcomes outcome_of(const Record& record) {
    Outcomes one;
    ++(record.was_offloaded != 0 ? one.offloaded : one.stayed[cause_in(record)]);
    if (was_handed_back(record)) ++one.handed_back[cause_in(record)];
    return one;
}

Outcomes outcomes_of(const ClosedTotals& closed, const TriggerTotals& triggers) {
    return {.offloaded = closed.offloaded,
            .handed_back = counts_of(closed.handed_back, triggers.handed_back),
            .stayed = counts_of(closed.by_reason, triggers.stayed)};
}

const Record& more_telling(const Record& one, const Record& other) {
    const auto rank = [](const Record& record) {
        return std::pair{weight_of(record), record.inherited};
    };
    return rank(other) > rank(one) ? other : one;
}

}  // namespace sdp::tools
