// The gnuplot script for a comparison.
#include "tools/sdpperf/plot.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "config/words.h"

namespace sdp::perf {
namespace {

struct Panel {
    Test test;
    std::string_view title, unit;
    bool logarithmic;
    double (*value)(const Result&);
};

constexpr int panel_width = 500, panel_height = 440;
constexpr std::size_t max_columns = 3, max_labels = 9;

// By Mode. The colours are Okabe and Ito's, which colour-blind readers can tell apart.
constexpr auto styles = std::to_array<std::string_view>({
    "",
    "lc rgb '#777777' lw 2 pt 5 ps 0.8",
    "lc rgb '#E69F00' lw 2 pt 9 ps 1.1",
    "lc rgb '#009E73' lw 2 pt 11 ps 1.1",
    "lc rgb '#CC79A7' lw 2 pt 13 ps 1.1",
    "lc rgb '#0072B2' lw 3 pt 7 ps 0.9",
});
static_assert(styles.size() == names_of(Mode{}).size());

std::vector<Panel> panels_of(const Comparison& comparison) {
    std::set<Test> tests;
    for (const Row& row : comparison) tests.insert(row.front().spec.test);
    std::vector<Panel> panels;
    for (const Test test : tests) {
        if (test == Test::stream || test == Test::maerts) {
            panels.push_back({test, "Throughput (higher is better)", "GB/s", false,
                              [](const Result& run) { return run.bytes_per_second() / 1e9; }});
        } else {
            panels.push_back(
                {test, "Round trip (lower is better)", "microseconds", true,
                 [](const Result& run) { return run.latency().value_or(Latency{}).mean; }});
        }
    }
    panels.push_back({*tests.begin(), "CPU (lower is better)", "ns per byte, both ends", true,
                      [](const Result& run) { return run.cpu_ns_per_byte(); }});
    return panels;
}

std::string size_axis(const Comparison& comparison) {
    std::set<std::size_t> sizes;
    for (const Row& row : comparison) sizes.insert(row.front().spec.send_bytes);
    const std::size_t stride = (sizes.size() + max_labels - 1) / max_labels;
    std::vector<std::string> labels;
    for (std::size_t index = 0; const std::size_t size : sizes) {
        if (index++ % stride != 0) continue;
        labels.push_back(fmt::format("'{}' {}", config::show_size(size), size));
    }
    return fmt::format("set logscale x 2\nset xrange [{}/1.4:{}*1.4]\nset xtics nomirror ({})\n",
                       *sizes.begin(), *sizes.rbegin(), fmt::join(labels, ", "));
}

std::string draw(const Panel& panel, const Comparison& comparison) {
    std::vector<std::string> series;
    std::string data;
    std::string fallen_back;
    for (std::size_t column = 0; column < comparison.front().size(); ++column) {
        const Mode mode = comparison.front()[column].spec.client_mode;
        series.push_back(fmt::format("'-' with linespoints {} title '{}'",
                                     styles.at(static_cast<std::size_t>(mode)), name(mode)));
        for (const Row& row : comparison) {
            const Result& run = row[column];
            if (run.spec.test != panel.test) continue;
            const std::string point = fmt::format("{} {}\n", run.spec.send_bytes, panel.value(run));
            data += point;
            if (run.fallback()) fallen_back += point;
        }
        data += "e\n";
    }
    if (!fallen_back.empty()) {
        series.emplace_back("'-' with points lc rgb 'black' pt 6 ps 2 title 'fell back'");
        data += fallen_back + "e\n";
    }
    return fmt::format("set title '{}: {}'\nset ylabel '{}'\n{}\nplot {}\n{}", name(panel.test),
                       panel.title, panel.unit,
                       panel.logarithmic ? "set yrange [*:*]\nset logscale y"
                                         : "unset logscale y\nset yrange [0:*]",
                       fmt::join(series, ", "), data);
}

}  // namespace

std::string plot_script(const Comparison& comparison) {
    const std::vector<Panel> panels = panels_of(comparison);
    const std::size_t columns = std::min(panels.size(), max_columns);
    const std::size_t rows = (panels.size() + columns - 1) / columns;
    std::string script = fmt::format(
        "set terminal pngcairo noenhanced size {},{} font 'sans,10'\n"
        "set multiplot layout {},{}\n"
        "set border 3 lc rgb '#555555'\nset grid lt 1 lc rgb '#e4e4e4'\nset ytics nomirror\n"
        "set key below horizontal samplen 2 maxcols 3 height 1\nset xlabel 'message size, "
        "bytes'\n{}",
        columns * panel_width, rows * panel_height, rows, columns, size_axis(comparison));
    for (const Panel& panel : panels) script += draw(panel, comparison);
    return script + "unset multiplot\n";
}

}  // namespace sdp::perf
