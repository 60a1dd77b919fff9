// link_model: what a stream of each call size would reach on a real card, in each mode.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "test/model/run.h"
#include "test/sim/pair.h"

namespace {

using namespace sdp;

int refuse(std::string_view word) {
    std::fprintf(stderr, "link_model: '%s' is neither a size nor a cost with a positive number\n",
                 std::string{word}.c_str());
    std::fputs("usage: link_model [COST=NUMBER]... CALL_SIZE...\ncosts, with their defaults:\n",
               stderr);
    for (const auto& [name, member] : model::cost_names)
        std::fprintf(stderr, "  %s=%g\n", name.data(), model::Costs{}.*member);
    return 2;
}

void print(const model::Costs& costs, std::size_t size, std::size_t mode) {
    const model::Figures figures = model::run_stream(costs, static_cast<config::Mode>(mode), size);
    std::printf("%zu,%s,%.3f,%.3f,%.2f,%.1f,%.0f,%.2f\n", size, config::mode_names.at(mode).data(),
                figures.fill, figures.zero_copy_share, figures.copies,
                figures.requests_per_mebibyte, figures.events_per_second,
                std::chrono::duration<double, std::milli>{figures.start}.count());
}

}  // namespace

int main(int argc, char** argv) try {
    constexpr double largest = 1 << 30;
    model::Costs costs;
    std::vector<std::size_t> sizes;
    for (const std::string_view word : std::span{argv, static_cast<std::size_t>(argc)}.subspan(1)) {
        const std::size_t equals = word.find('=');
        char* end = nullptr;
        const double number = std::strtod(word.data() + (equals + 1), &end);
        const auto* cost =
            std::ranges::find(model::cost_names, word.substr(0, equals), &model::CostName::name);
        if (*end != 0 || !(number > 0 && number <= largest)) return refuse(word);
        if (cost != model::cost_names.end()) {
            costs.*cost->member = number;
        } else if (equals == std::string_view::npos && number >= 1) {
            sizes.push_back(static_cast<std::size_t>(number));
        } else {
            return refuse(word);
        }
    }
    if (sizes.empty()) return refuse("");
    std::puts("size,mode,fill,zero_copy_share,copies,requests_per_mib,events_per_second,start_ms");
    for (const std::size_t size : sizes) {
        for (std::size_t mode = 0; mode < config::mode_names.size(); ++mode)
            print(costs, size, mode);
    }
    return 0;
} catch (const sdp::sim::Violation& violation) {
    std::fprintf(stderr, "link_model: %s\n", violation.what());
    return 1;
}
