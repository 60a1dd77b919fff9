// The sums of `sdp run --summary`, and their text.
#include "tools/sdp/tally.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/common/record_fields.h"
#include "tools/common/text.h"

namespace sdp::tools {
namespace {

// Beyond this the oldest is forgotten, so that a server can run for ever.
constexpr std::size_t max_shared_sockets = 1 << 18;

std::string bytes_line(std::string_view direction, const BytesByMode& counts) {
    std::vector<std::string> parts;
    for (const auto& [name, bytes] : carriers) {
        if (counts.*bytes == 0) continue;
        parts.push_back(
            fmt::format("{} by {}", short_bytes(static_cast<double>(counts.*bytes)), name));
    }
    return parts.empty() ? "" : fmt::format("  {} {}\n", direction, fmt::join(parts, ", "));
}

std::string cause_line(std::uint64_t count, std::string_view what, Cause cause) {
    const std::string trigger = cause.trigger == Trigger::none
                                    ? ""
                                    : fmt::format(", because of {}", name_of(cause.trigger));
    const std::string line = fmt::format("{} {} ({}){}. {}", count, what, cause.code(), trigger,
                                         describe(cause.reason).advice);
    return "  " + wrapped(line, 4) + '\n';
}

}  // namespace

Record Tally::Fate::record() const {
    Record record{};
    record.reason = cause.reason;
    record.trigger = cause.trigger;
    record.was_offloaded = was_offloaded;
    record.inherited = inherited;
    return record;
}

void Tally::add_table(const RecordTableCopy& table) {
    counted_.add(table.closed);
    for (const Record& record : table.records) counted_.add(outcome_of(record));
    sent_ += table.sent;
    received_ += table.received;
}

void Tally::note_record(const Record& record) {
    if (record.socket_cookie == 0) return;
    surplus_.add(outcome_of(record));
    Record whole = record;
    if (const auto known = shared_.find(record.socket_cookie); known != shared_.end()) {
        const Record earlier = known->second.record();
        merged_.remove(outcome_of(earlier));
        whole = more_telling(earlier, record);
        whole.was_offloaded = earlier.was_offloaded | record.was_offloaded;
    }
    merged_.add(outcome_of(whole));
    shared_[record.socket_cookie] = {cause_in(whole), whole.was_offloaded, whole.inherited};
    if (shared_.size() > max_shared_sockets) shared_.erase(shared_.begin());
}

std::string Tally::text() const {
    Outcomes outcomes = counted_;
    outcomes.remove(surplus_);
    outcomes.add(merged_);
    std::uint64_t all = outcomes.offloaded;
    for (const auto& [cause, count] : outcomes.stayed) all += count;
    if (all == 0) return "sdp: the library saw no TCP connection\n";
    std::string text = fmt::format("sdp: {} of {} connection{} offloaded\n", outcomes.offloaded,
                                   all, all == 1 ? "" : "s");
    text += bytes_line("sent", sent_) + bytes_line("received", received_);
    for (const auto& [cause, count] : outcomes.handed_back) {
        const bool reset = cause.reason == Reason::protocol_error;
        text += cause_line(count, reset ? "of those ended in a reset" : "of those went back to TCP",
                           cause);
    }
    for (const auto& [cause, count] : outcomes.stayed)
        text += cause_line(count, "stayed on TCP", cause);
    for (const auto& [cause, count] : peers_)
        text += cause_line(count, "had a peer with its own reason", cause);
    return text;
}

}  // namespace sdp::tools
