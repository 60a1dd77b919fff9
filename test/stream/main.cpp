// stream_simulator: runs two whole ends from each of a range of seeds.
#include <charconv>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "test/stream/names.h"
#include "test/stream/world.h"

namespace {

namespace sim = sdp::sim;

constexpr const char* usage = "usage: stream_simulator FIRST_SEED RUNS [--trace]\n";
// So many runs reach every change of state.
constexpr std::uint64_t runs_for_coverage = 10'000;
constexpr int most_failures = 10;

std::uint64_t seed_now = 0;

void report(const char* what) {
    std::printf("seed %" PRIu64 ": %s\n", seed_now, what);
    std::fflush(stdout);
}

bool parse(std::string_view text, std::uint64_t& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc{} && end == text.data() + text.size();
}

// Every state but the first is the end of some change, so this covers the states too.
bool reached_everything(const sim::Coverage& seen) {
    bool all = true;
    sim::each_transition(sdp::stream::in::transitions & ~seen.inbound,
                         sdp::stream::out::transitions & ~seen.outbound,
                         [&all](const char* direction, const char* from, const char* to) {
                             std::printf("never reached: %s %s -> %s\n", direction, from, to);
                             all = false;
                         });
    return all;
}

}  // namespace

// So that a sanitizer's finding, like a failed assertion, tells its seed.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
    return "abort_on_error=1";
}
extern "C" __attribute__((visibility("default"))) const char* __ubsan_default_options() {
    return "abort_on_error=1";
}

int main(int argc, char** argv) {
    std::uint64_t first = 0;
    std::uint64_t runs = 0;
    const bool tracing = argc == 4 && std::string_view{argv[3]} == "--trace";
    if ((argc != 3 && !tracing) || !parse(argv[1], first) || !parse(argv[2], runs)) {
        std::fputs(usage, stderr);
        return 2;
    }
    std::signal(SIGABRT, [](int) { report("aborted"); });

    sim::Coverage coverage;
    int failures = 0;
    std::uint64_t done = 0;
    const sdp::Instant began = sdp::os::now();
    for (; done < runs && failures < most_failures; ++done) {
        seed_now = first + done;
        try {
            sim::run_seed(seed_now, tracing, coverage);
        } catch (const sim::Violation& violation) {
            report(violation.what());
            ++failures;
        }
    }
    const std::chrono::duration<double> took = sdp::os::now() - began;
    std::printf("%" PRIu64 " seeds in %.1f s, %d failed\n", done, took.count(), failures);
    std::printf("the fabric failed %" PRIu64 " times, and %" PRIu64
                " ends failed over in mid-stream\n",
                coverage.fabric_failures, coverage.failovers);
    if (failures > 0 && !tracing) std::puts("to see one happen: stream_simulator SEED 1 --trace");
    return failures == 0 && (runs < runs_for_coverage || reached_everything(coverage)) ? 0 : 1;
}
