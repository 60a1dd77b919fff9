// `sdp stat` for people.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "config/settings.h"
#include "tools/common/table.h"
#include "tools/common/text.h"
#include "tools/sdp/stat_formats.h"

namespace sdp::tools {
namespace {

using Reasons = std::set<Reason>;
using enum Table::Align;

std::string bytes_cell(std::uint64_t bytes, std::uint64_t rate) {
    if (bytes == 0) return "-";
    const std::string total = short_bytes(static_cast<double>(bytes));
    return rate == 0 ? total
                     : fmt::format("{} {}/s", total, short_bytes(static_cast<double>(rate)));
}

std::string thresholds_cell(const Connection& connection) {
    const Record& record = connection.record;
    if (!connection.offloaded()) return "-";
    if (record.mode != 0 && record.mode < config::mode_names.size()) {
        return fmt::format("{} forced", config::mode_names[record.mode]);
    }
    const auto size = [](std::uint64_t bytes) {
        return bytes == 0 ? "never" : short_bytes(static_cast<double>(bytes));
    };
    return size(record.srcavail_threshold) + '/' + size(record.sinkavail_threshold);
}

std::string reason_cell(const Connection& connection, Reasons& reasons) {
    const Record& record = connection.record;
    const Cause own = connection.offloaded() ? Cause{record.zero_copy_reason} : cause_in(record);
    if (own.reason == Reason::none) return "-";
    reasons.insert(own.reason);
    if (!connection.peer) return own.text();
    reasons.insert(connection.peer->reason);
    return fmt::format("{}; peer: {}", own.text(), connection.peer->text());
}

bool has_other_networks(const Survey& survey) {
    const std::string own = network_of(::getpid());
    return std::ranges::any_of(survey, [&](const Process& each) {
        return !each.connections.empty() && !each.network.empty() && each.network != own;
    });
}

std::string open_connections(const Survey& survey, Reasons& reasons) {
    constexpr std::ptrdiff_t before_network = 2;
    const bool shows_network = has_other_networks(survey);
    std::vector<Table::Column> columns{
        {"PID", right}, {"PROGRAM"},      {"LOCAL"},           {"REMOTE"},
        {"FABRIC"},     {"BCOPY", right}, {"SRCAVAIL", right}, {"SINKAVAIL", right},
        {"TCP", right}, {"THRESHOLDS"},   {"REASON"}};
    if (shows_network) columns.insert(columns.begin() + before_network, {"NETNS"});
    Table table{columns};
    for (const Process& process : survey) {
        for (const Connection& each : process.connections) {
            const Record& record = each.record;
            std::vector<std::string> cells{std::to_string(process.pid), process.program,
                                           each.socket ? each.socket->local.text : "-",
                                           each.socket ? each.socket->remote.text : "-",
                                           std::string{each.offloaded() ? each.fabric() : "tcp"}};
            if (shows_network) {
                const auto number = namespace_number(process.network);
                cells.insert(cells.begin() + before_network,
                             number ? std::to_string(*number) : "-");
            }
            for (const auto& [name, bytes] : carriers) {
                cells.push_back(
                    bytes_cell(record.sent.*bytes + record.received.*bytes,
                               each.sent_per_second.*bytes + each.received_per_second.*bytes));
            }
            cells.push_back(thresholds_cell(each));
            cells.push_back(reason_cell(each, reasons));
            table.add_row(std::move(cells));
        }
    }
    return table.empty() ? "No open connections.\n" : table.text();
}

std::string closed_connections(const Survey& survey, Reasons& reasons) {
    Table table{{{"PID", right}, {"PROGRAM"}, {"CLOSED CONNECTIONS"}}};
    for (const Process& process : survey) {
        std::vector<std::string> counts;
        const Outcomes& closed = process.closed;
        if (closed.offloaded != 0) counts.push_back(fmt::format("{} offloaded", closed.offloaded));
        for (const auto& [cause, count] : closed.handed_back) {
            if (cause.trigger == Trigger::none) continue;
            counts.push_back(fmt::format("{} of them until {}", count, cause.text()));
            reasons.insert(cause.reason);
        }
        for (const auto& [cause, count] : closed.stayed) {
            counts.push_back(fmt::format("{} {}", count, cause.text()));
            reasons.insert(cause.reason);
        }
        if (counts.empty()) continue;
        table.add_row({std::to_string(process.pid), process.program,
                       fmt::format("{}", fmt::join(counts, ", "))});
    }
    return table.empty() ? "" : '\n' + table.text();
}

std::string advice(const Reasons& reasons) {
    std::size_t width = 0;
    for (const Reason reason : reasons) width = std::max(width, describe(reason).code.size() + 2);
    std::string text;
    for (const Reason reason : reasons) {
        const ReasonText about = describe(reason);
        if (about.advice.empty()) continue;
        text += fmt::format("{:{}}{}\n", about.code, width, wrapped(about.advice, width));
    }
    return text;
}

std::string troubles(const Survey& survey) {
    std::string text;
    for (const Process& process : survey) {
        const std::string who = fmt::format("{} ({})", printable(process.program), process.pid);
        if (!process.config_error.empty()) {
            text += fmt::format("{}: {}\n", who, printable(process.config_error));
        }
        if (process.unlisted != 0) {
            text += fmt::format("{}: {} connections were not listed; a process lists up to {}.\n",
                                who, process.unlisted, record_table_capacity);
        }
    }
    return text;
}

}  // namespace

std::string survey_table(const Survey& survey) {
    if (survey.empty()) {
        return "No matching process has made a connection under libsdp. Start one with 'sdp run "
               "PROGRAM'.\nOnly root sees other users' processes, and those that changed user.\n";
    }
    Reasons reasons;
    std::string text = open_connections(survey, reasons);
    text += closed_connections(survey, reasons);
    const std::string notes = advice(reasons) + troubles(survey);
    return notes.empty() ? text : text + '\n' + notes;
}

std::string reasons_table() {
    Reasons all;
    for (std::size_t number = 0; number < reason_texts.size(); ++number) {
        all.insert(static_cast<Reason>(number));
    }
    return advice(all);
}

}  // namespace sdp::tools
