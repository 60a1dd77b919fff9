// Results on the terminal.
#include "tools/sdpperf/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "config/words.h"

namespace sdp::perf {
namespace {

// At least three significant digits, and no exponent.
std::string figure(double value) {
    int decimals = 0;
    for (double limit = 100; value < limit && decimals < 6; limit /= 10) ++decimals;
    return fmt::format("{:.{}f}", value, decimals);
}

std::string heading(const Spec& spec) {
    const std::string sent = config::show_size(spec.send_bytes);
    const std::string received = config::show_size(spec.receive_bytes);
    return fmt::format("{}, {}, {} connection{}, {} calls{}{}", name(spec.test),
                       spec.is_stream() ? fmt::format("writes of {}, reads of {}", sent, received)
                                        : fmt::format("request {}, response {}", sent, received),
                       spec.connections, spec.connections == 1 ? "" : "s", name(spec.calls),
                       spec.receiver == Receiver::late ? ", late receiver" : "",
                       spec.burst != 0 ? fmt::format(", burst {}", spec.burst) : "");
}

std::string shares(const Result& result) {
    if (result.spec.unix_sockets) return "Unix sockets";
    const BytesByMode by = result.carried();
    std::vector<std::string> parts;
    for (const auto& [carrier, count] : carriers) {
        if (by.*count == 0) continue;
        const double share = static_cast<double>(by.*count) / static_cast<double>(result.bytes());
        parts.push_back(fmt::format("{} {:.1f}% ({} bytes)", carrier, 100 * share, by.*count));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
}

void print_line(std::string_view label, std::string_view text) {
    fmt::print("  {:<12}{}\n", label, text);
}

// Numbers the reasons in the order in which the table meets them.
class Footnotes {
public:
    std::string mark(const Result& result) {
        const auto reason = result.fallback();
        if (!reason) return "";
        const auto index =
            std::ranges::find(reasons_, reason->code, &ReasonText::code) - reasons_.begin();
        if (index == std::ssize(reasons_)) reasons_.push_back(*reason);
        return fmt::format("*{}", index + 1);
    }

    void print() const {
        for (std::size_t i = 0; i < reasons_.size(); ++i) {
            fmt::print("{}*{} fell back ({}): {}\n", i == 0 ? "\n" : "", i + 1, reasons_[i].code,
                       reasons_[i].advice);
        }
    }

private:
    std::vector<ReasonText> reasons_;
};

const Result* find_mode(const Row& row, Mode mode) {
    const auto found =
        std::ranges::find(row, mode, [](const Result& result) { return result.spec.client_mode; });
    return found == row.end() ? nullptr : &*found;
}

std::string gain(const Row& row) {
    const Result* tcp = find_mode(row, Mode::tcp);
    const Result* automatic = find_mode(row, Mode::automatic);
    if (tcp == nullptr || automatic == nullptr) return "";
    return fmt::format("{:.1f}x", automatic->messages_per_second() / tcp->messages_per_second());
}

void print_row(std::string_view test, std::string_view size, std::string_view cells,
               std::string_view last) {
    std::string line = fmt::format("{:<15}{:>5}{}{:>8}", test, size, cells, last);
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
}

// For scripts, so a fallback goes to standard error.
void print_figures(const Result& result, const Style& style) {
    const Unit unit = style.unit.value_or(usual_unit(result.spec));
    const auto cost = host_cost(result, result.spec.client_host_cpu ? Role::client : Role::server);
    if (!style.selection.empty()) {
        if (style.verbosity > 0)
            fmt::print("{}\n{}\n", heading(result.spec), selection_heading(style.selection));
        fmt::print("{}\n", selection_values(style.selection, result, unit));
    } else if (cost) {
        fmt::print("{:.3f}\n", cost->service_demand);
    } else {
        fmt::print("{:.2f}\n", rate_in(unit, result.spec, result.bytes_per_second()));
    }
    if (const auto reason = result.fallback())
        fmt::print(stderr, "sdpperf: fell back ({}): {}\n", reason->code, reason->advice);
}

std::string throughput(const Result& result, const std::optional<Unit>& unit) {
    if (!unit) return figure(result.bytes_per_second() / 1e9) + " GB/s";
    return fmt::format("{:.2f} {}/s", rate_in(*unit, result.spec, result.bytes_per_second()),
                       unit->name);
}

void print_host_cost(const Result& result, Role role, std::string_view label) {
    if (const auto cost = host_cost(result, role)) {
        print_line(label,
                   fmt::format("{:.2f}% of the host, service demand {:.3f} {}", cost->percent,
                               cost->service_demand, service_demand_unit(result.spec)));
    }
}

void print_end(Role role, const EndReport& end) {
    print_line(
        name(role),
        fmt::format("sent {}, received {}; send buffer {} to {}, receive buffer {} to {}",
                    end.sent_bytes, end.received_bytes, end.first_buffers.send,
                    end.last_buffers.send, end.first_buffers.receive, end.last_buffers.receive));
}

}  // namespace

void print(const Result& result, const Style& style) {
    if (style.verbosity == 0 || !style.selection.empty()) return print_figures(result, style);
    fmt::print("{}, {:.2f} s\n", heading(result.spec), result.seconds());
    print_line("throughput", fmt::format("{}, {} {}/s", throughput(result, style.unit),
                                         figure(result.messages_per_second()),
                                         result.spec.is_stream() ? "writes" : "round trips"));
    if (const auto us = result.latency()) {
        print_line("latency", fmt::format("mean {} us, p50 {}, p90 {}, p99 {}, p99.9 {}, max {}",
                                          figure(us->mean), figure(us->p50), figure(us->p90),
                                          figure(us->p99), figure(us->p999), figure(us->max)));
    }
    print_line("cpu",
               fmt::format("{} ns/byte, {} ns/message; client {:.0f}%, server {:.0f}%",
                           figure(result.cpu_ns_per_byte()), figure(result.cpu_ns_per_message()),
                           100 * result.client.cpu_seconds / result.seconds(),
                           100 * result.server.cpu_seconds / result.seconds()));
    print_host_cost(result, Role::client, "local cpu");
    print_host_cost(result, Role::server, "remote cpu");
    print_line("carried by", shares(result));
    if (style.verbosity > 1) {
        print_end(Role::client, result.client);
        print_end(Role::server, result.server);
    }
    if (result.spec.verify) print_line("verified", fmt::format("all {} bytes", result.bytes()));
    if (const auto reason = result.fallback()) {
        print_line("fell back", fmt::format("{}: {}", reason->code, reason->advice));
    }
}

void print(const Comparison& comparison) {
    const auto cell = [](std::string_view text, std::string_view mark) {
        return fmt::format("{:>9}{:<2}", text, mark);
    };
    std::string modes;
    for (const Result& result : comparison.front())
        modes += cell(name(result.spec.client_mode), "");
    print_row("", "size", modes, gain(comparison.front()).empty() ? "" : "auto:tcp");

    Footnotes footnotes;
    for (const Row& row : comparison) {
        const Spec& spec = row.front().spec;
        std::string cells;
        for (const Result& result : row) {
            const auto latency = result.latency();
            cells += cell(figure(latency ? latency->mean : result.bytes_per_second() / 1e9),
                          footnotes.mark(result));
        }
        print_row(fmt::format("{} {}", name(spec.test), spec.is_stream() ? "GB/s" : "us"),
                  config::show_size(spec.send_bytes), cells, gain(row));
    }
    footnotes.print();
}

}  // namespace sdp::perf
