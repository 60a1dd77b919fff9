// The one suite that every fabric must pass, with the real protocol on top of it.
#include <cstdio>

#include "test/sim/scenario.h"
#include "test/support/catch.h"
#include "test/support/seed.h"

namespace {

using namespace sdp;
using config::Mode;
using transfer::Mid;

#if defined(__SANITIZE_ADDRESS__)
constexpr unsigned slowdown = 5;
#else
constexpr unsigned slowdown = 1;
#endif

constexpr std::array all_modes{Mode::automatic, Mode::bcopy, Mode::srcavail, Mode::sinkavail};

// Blocking calls of one size, from end 0 to end 1.
sim::Plan steady_plan(Mode mode, std::size_t size, unsigned sends) {
    sim::Plan plan;
    plan.seed = test_seed();
    plan.patient = true;
    plan.policies[0].mode = plan.policies[1].mode = mode;
    plan.flows[0].sends = sends;
    plan.flows[0].writers = plan.flows[0].readers = {.size = size, .exact_size = true};
    return plan;
}

sim::Outcome run_on(const sim::Fabric& fabric, const sim::Plan& plan) {
    CAPTURE(fabric.name, plan.seed, plan.policies[0].mode, plan.flows[0].writers.size);
    sim::Outcome outcome = sim::run(*fabric.connect(plan.seed), plan);
    REQUIRE(outcome.failure == "");
    return outcome;
}

}  // namespace

TEST_CASE("bytes arrive whole and in order", "[conformance]") {
    for (const sim::Fabric& fabric : sim::available_fabrics()) {
        for (const Mode mode : all_modes) {
            for (const std::size_t size : {1, 2, 4095, 4096, 65537, 1 << 20}) {
                CHECK(run_on(fabric, steady_plan(mode, size, 3)).bytes == 3 * size);
            }
        }
    }
}

TEST_CASE("a forced mode carries nearly all bytes of large blocking calls", "[conformance]") {
    constexpr std::size_t size = 1 << 20;
    constexpr unsigned sends = 4;
    for (const sim::Fabric& fabric : sim::available_fabrics()) {
        CAPTURE(fabric.name);
        const auto carried = [&](Mode mode) {
            return run_on(fabric, steady_plan(mode, size, sends)).received[0];
        };
        CHECK(carried(Mode::bcopy).bcopy == sends * size);
        CHECK(carried(Mode::srcavail).srcavail >= sends * size / 100 * 99);
        CHECK(carried(Mode::sinkavail).sinkavail >= sends * size / 100 * 99);
    }
}

TEST_CASE("both ends can write a megabyte before either reads", "[conformance]") {
    for (const sim::Fabric& fabric : sim::available_fabrics()) {
        for (const Mode mode : all_modes) {
            sim::Plan plan = steady_plan(mode, 1 << 20, 1);
            plan.flows[1] = plan.flows[0];
            plan.write_first = true;
            CHECK(run_on(fabric, plan).bytes == 2 << 20);
        }
    }
}

TEST_CASE("a writer that has filled its window goes on once the peer reads", "[conformance]") {
    for (const sim::Fabric& fabric : sim::available_fabrics()) {
        for (const std::size_t non_blocking_odds : {0, 1}) {
            sim::Plan plan = steady_plan(Mode::bcopy, 50'000, 40);
            plan.flows[0].window = transfer::min_window;
            plan.flows[0].writers.non_blocking_odds = non_blocking_odds;
            plan.flows[0].readers.pause_odds = 1;
            CHECK(run_on(fabric, plan).bytes > 4 * transfer::min_window);
        }
    }
}

// One failing run is replayed by SDP_TEST_SEED=its seed, as the first of the series.
TEST_CASE("random runs keep every promise, and meet every race", "[conformance]") {
    struct Race {
        const char* name;
        Mid one, other;
    };
    constexpr Race races[] = {
        {"SinkAvail x Data", Mid::sinkavail, Mid::data},
        {"SinkAvail x SrcAvail", Mid::sinkavail, Mid::srcavail},
        {"SrcAvailCancel x RdmaRdCompl", Mid::srcavail_cancel, Mid::rdma_rd_compl},
        {"SrcAvailCancel x SendSm", Mid::srcavail_cancel, Mid::send_sm},
        {"SrcAvailCancel x SinkAvail", Mid::srcavail_cancel, Mid::sinkavail},
        {"SinkAvailCancel x RdmaWrCompl", Mid::sinkavail_cancel, Mid::rdma_wr_compl},
        {"SinkAvailCancel x Data", Mid::sinkavail_cancel, Mid::data},
        {"SrcAvail x SrcAvail", Mid::srcavail, Mid::srcavail},
        {"NextSrcAvail x RdmaRdCompl", Mid::next_srcavail, Mid::rdma_rd_compl},
        {"NextSrcAvail x SendSm", Mid::next_srcavail, Mid::send_sm},
        {"NextSrcAvail x SinkAvail", Mid::next_srcavail, Mid::sinkavail},
    };
    // With fewer runs, or with timing that the seed does not decide, a race may fail to occur.
    constexpr unsigned runs_to_meet_all = 2000;

    const char* runs_wanted = std::getenv("SDP_TEST_RUNS");
    for (const sim::Fabric& fabric : sim::available_fabrics()) {
        const auto runs = runs_wanted != nullptr ? std::strtoul(runs_wanted, nullptr, 10)
                                                 : fabric.random_runs / slowdown;
        sim::Outcome total;
        for (std::uint64_t seed = test_seed(); seed < test_seed() + runs; ++seed) {
            const sim::Outcome outcome = run_on(fabric, sim::random_plan(seed));
            total.bytes += outcome.bytes;
            total.replayed_bytes += outcome.replayed_bytes;
            for (const auto& [kinds, count] : outcome.crossings) total.crossings[kinds] += count;
        }
        std::printf("%s: %lu runs from seed %lu carried %lu bytes, of which %lu were replayed\n",
                    fabric.name.c_str(), runs, test_seed(), total.bytes, total.replayed_bytes);
        for (const Race& race : races) {
            const std::uint64_t count = total.crossings[{race.one, race.other}];
            std::printf("  %-30s %lu\n", race.name, count);
            CAPTURE(fabric.name, race.name);
            // On shared memory that one needs a second thread, or shm_test.cpp's stand-in for it.
            const bool out_of_reach = fabric.name == "shm" && race.other == Mid::rdma_wr_compl;
            if (runs >= runs_to_meet_all && !out_of_reach) CHECK(count > 0);
        }
        if (runs >= runs_to_meet_all) CHECK(total.replayed_bytes > 0);
    }
}
