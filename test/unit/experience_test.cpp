// What `offload_after auto` decides, for simulated workloads.
#include "test/sim/random.h"
#include "test/sim/workload.h"
#include "test/support/catch.h"
#include "test/support/seed.h"

namespace {

using sdp::sim::Workload;
using Client = Workload::Client;

}  // namespace

TEST_CASE("connections of no length run noticeably slower than on TCP", "[experience]") {
    for (const Client client : {Client::lasting, Client::new_process, Client::plain}) {
        for (std::uint64_t round_trips = 1; round_trips <= 1000;
             round_trips += 1 + round_trips / 40) {
            CAPTURE(client, round_trips);
            Workload workload;
            workload.speed(client, 2 * round_trips, 50);
            CHECK(workload.speed(client, 2 * round_trips, 1100) >= 0.95);
        }
    }
}

TEST_CASE("nor do they where the proof needs a witness", "[experience]") {
    constexpr std::uint32_t sends_on_one_core = 50;
    for (std::uint64_t round_trips = 1; round_trips <= 500; round_trips += 1 + round_trips / 10) {
        CAPTURE(round_trips);
        Workload workload{sends_on_one_core};
        workload.speed(Client::lasting, 2 * round_trips, 50);
        CHECK(workload.speed(Client::lasting, 2 * round_trips, 200) >= 0.95);
    }
    Workload pool{sends_on_one_core};
    pool.speed(Client::lasting, 100'000, 8);
    CHECK(pool.connect(Client::lasting, 100'000).calls_on_tcp == 1);
}

TEST_CASE("the first connection offloads after 32 calls", "[experience]") {
    CHECK(Workload{}.connect(Client::lasting, 100).calls_on_tcp == 32);
}

TEST_CASE("one-shot requests never begin a meeting", "[experience]") {
    Workload workload;
    for (int i = 0; i < 2000; ++i)
        REQUIRE(!workload.connect(Client::lasting, 2 + i % 2).anyone_met);
}

TEST_CASE("a pool's connections offload at their first call", "[experience]") {
    Workload workload;
    workload.speed(Client::lasting, 100'000, 4);
    CHECK(workload.connect(Client::lasting, 100'000).calls_on_tcp == 1);
}

TEST_CASE("in a mix, the long ones offload early and the short ones never", "[experience]") {
    CAPTURE(test_seed());
    sdp::sim::Random random{test_seed()};
    for (const unsigned one_in : {4, 20, 500}) {
        Workload workload;
        workload.speed(Client::lasting, 6, 32);
        for (int i = 0; i < 5000; ++i) {
            // So that chance never leaves it with only long ones to remember.
            const bool is_long = i % 2 == 0 && random.one_in(one_in / 2);
            const auto outcome =
                workload.connect(Client::lasting, is_long ? 5000 : 2 + random.below(5));
            CAPTURE(one_in, i);
            REQUIRE(outcome.offloaded == is_long);
            REQUIRE(outcome.calls_on_tcp <= 16);
        }
    }
}

TEST_CASE("it follows a change of workload", "[experience]") {
    Workload workload;
    for (int round = 0; round < 3; ++round) {
        workload.speed(Client::lasting, 220, 40);
        CHECK(workload.connect(Client::lasting, 220).calls_on_tcp == 1);
        workload.speed(Client::lasting, 10, 40);
        CHECK(!workload.connect(Client::lasting, 10).anyone_met);
    }
}

TEST_CASE("it gives up on clients that do not answer, until some do", "[experience]") {
    for (const Client before : {Client::plain, Client::new_process}) {
        CAPTURE(before);
        Workload workload;
        workload.speed(before, 100, 20);
        CHECK(!workload.connect(before, 100).anyone_met);
        workload.speed(Client::lasting, 100, 30);
        CHECK(workload.connect(Client::lasting, 100).calls_on_tcp == 1);
    }
}

TEST_CASE("a long or bulky connection offloads, whatever was learnt", "[experience]") {
    for (const Client before : {Client::lasting, Client::new_process, Client::plain}) {
        for (const std::uint64_t usual : {2, 30, 100, 200}) {
            for (const Client client : {Client::lasting, Client::new_process}) {
                CAPTURE(before, usual, client);
                Workload workload;
                workload.speed(before, usual, 100);
                CHECK(workload.connect(client, 256).offloaded);
                CHECK(workload.connect(client, 16, 1 << 20).offloaded);
            }
        }
    }
}

TEST_CASE("a download that would only fault a segment in stays on TCP", "[experience]") {
    Workload workload;
    for (int i = 0; i < 40; ++i) workload.connect(Client::lasting, 32, 64 << 10);
    CHECK(!workload.connect(Client::lasting, 32, 64 << 10).anyone_met);
}

TEST_CASE("a number means so many calls", "[experience]") {
    sdp::Schedule schedule;
    schedule.begin(500);
    for (int call = 0; call < 500; ++call, schedule.count_call()) REQUIRE(!schedule.due());
    CHECK(schedule.due());
    CHECK(!schedule.only_follows());
}
