// The rules that only the verbs fabric has. They need an RDMA device, so they run only when named.
#include <set>

#include "test/sim/random.h"
#include "test/support/seed.h"
#include "test/unit/verbs_steps.h"

namespace {

using namespace sdp;
using namespace sdp::verbs_steps;
using fabric::verbs::Kit;
using fabric::verbs::VerbsChannel;

// Sends `count` messages as fast as the peer's posted receives allow, and checks what arrives.
void burst(sim::VerbsPair& pair, unsigned count, std::size_t size) {
    Channel& source = pair.end(0);
    Channel& sink = pair.end(1);
    unsigned sent = 0;
    for (unsigned received = 0; received < count; ++received) {
        fabric::Message message;
        const bool arrived = eventually([&] {
            while (sent < count && sent - received < sink.limits().receives &&
                   try_send(source, 0, size, static_cast<std::byte>(sent))) {
                ++sent;
            }
            message = sink.receive();
            return !message.bytes.empty();
        });
        const auto right = std::ranges::count(message.bytes, static_cast<std::byte>(received));
        if (!arrived || static_cast<std::size_t>(right) != size) FAIL("message " << received);
        sink.release();
    }
    CHECK_FALSE(source.broken());
    CHECK(source.counters().receiver_not_ready == 0);
}

}  // namespace

TEST_CASE("a burst of small sends goes inline and is rarely signalled", "[.verbs]") {
    sim::VerbsPair pair;
    burst(pair, 10'000, 32);
    const fabric::Counters& counters = pair.end(0).counters();
    std::printf("%lu of %lu sends were signalled\n", counters.signalled, counters.work_requests);
    CHECK(counters.work_requests == 10'000);
    CHECK(counters.inline_sends == 10'000);
    CHECK(counters.signalled <= 10'000 / 8);
}

TEST_CASE("the send ring is reused only once the device is done with it", "[.verbs]") {
    for (const std::size_t size : {700UL, Kit::message_bytes}) {
        sim::VerbsPair pair;
        burst(pair, 500, size);
        CHECK(pair.end(0).counters().inline_sends == 0);
    }
}

TEST_CASE("a lone transfer is signalled, and wakes whoever sleeps on it", "[.verbs]") {
    sim::VerbsPair pair;
    std::vector<std::byte> remote(100), local(100);
    const fabric::Region region = pair.end(1).expose(remote, Access::remote_write).value();
    pair.end(0).arm(fabric::writers, 0);
    pair.end(0).start_write(region, local, false);
    REQUIRE(cookie_comes(0, 30s));
    CHECK(pair.end(0).has_news(fabric::writers));
    CHECK(pair.end(0).poll_write().status == Status::done);
    CHECK(pair.end(0).counters().signalled == 1);
    pair.end(0).tend(os::now(), false);
    CHECK(pair.end(0).counters().wakeups == 1);
}

TEST_CASE("a later Send's completion is not taken for a Read's", "[.verbs]") {
    constexpr std::size_t size = 1 << 20;
    sim::VerbsPair pair;
    std::vector<std::byte> remote(size, std::byte{1});
    const fabric::Region region = pair.end(1).expose(remote, Access::remote_read).value();
    for (int round = 0; round < 20; ++round) {
        std::vector<std::byte> local(size);
        pair.end(0).start_read(region, 0, local, false);
        REQUIRE(carries(pair, Kit::message_bytes));
        REQUIRE(eventually([&] { return pair.end(0).poll_read().status == Status::done; }));
        REQUIRE((local == remote));
    }
}

TEST_CASE("on siw, a Read counts only if its source has outlived it", "[.verbs]") {
    sim::VerbsPair pair;
    if (!pair.end(0).kit().device->is_siw()) return;
    std::vector<std::byte> remote(100'000), local(100'000);
    pair.end(0).start_read(pair.end(1).expose(remote, Access::remote_read).value(), 0, local,
                           false);
    REQUIRE(eventually([&] { return pair.end(0).has_news(fabric::readers); }));
    // For all that the reader knows, this came before the last bytes left the buffer.
    pair.end(1).disconnect();
    Status status = Status::pending;
    REQUIRE(eventually([&] {
        sim::await_rdma_events(1ms);
        pair.end(0).receive();
        return (status = pair.end(0).poll_read().status) != Status::pending;
    }));
    CHECK(status == Status::refused);
}

TEST_CASE("payload wakes only an end that has armed, and a solicited message always does",
          "[.verbs]") {
    sim::VerbsPair pair;
    REQUIRE(try_send(pair.end(0), 16, 1, {}));
    REQUIRE(eventually([&] { return pair.end(1).has_news(fabric::readers); }));
    // On iWARP every message wakes.
    if (const char* provider = std::getenv("LAB_PROVIDER"); provider && provider[0] == 'r') {
        CHECK_FALSE(cookie_comes(1, 100ms));
    }
    pair.end(0).solicit_next();
    REQUIRE(try_send(pair.end(0), 16, 0, {}));
    CHECK(cookie_comes(1, 30s));
    pair.end(1).arm(fabric::readers, 0);
    REQUIRE(try_send(pair.end(0), 16, 1, {}));
    CHECK(cookie_comes(1, 30s));
}

TEST_CASE("an end that keeps looking gets no event for a message", "[.verbs]") {
    sim::VerbsPair pair;
    // On iWARP this uses up the arming, which can only be for every message.
    pair.end(0).solicit_next();
    REQUIRE(carries(pair));
    REQUIRE(cookie_comes(1, 30s));
    for (int look = 0; look < 100; ++look) pair.end(1).receive();
    const Instant again = pair.end(1).tend(os::now(), false);
    CHECK((again != never) == pair.end(1).kit().device->is_iwarp());
    REQUIRE(carries(pair));
    CHECK_FALSE(cookie_comes(1, 100ms));
}

TEST_CASE("a key opens exactly its buffer, one way, until it is revoked", "[.verbs]") {
    enum class Misuse { revoked, past_the_end, other_way };
    constexpr std::size_t size = 5000;
    constexpr std::byte theirs{1}, ours{2};
    for (const Access access : {Access::remote_read, Access::remote_write}) {
        for (const Misuse misuse : {Misuse::revoked, Misuse::past_the_end, Misuse::other_way}) {
            CAPTURE(access, misuse);
            std::vector<std::byte> remote(size + 1, theirs), local(size + 1, ours);
            sim::VerbsPair pair;
            fabric::Region region = pair.end(1).expose({remote.data(), size}, access).value();
            REQUIRE(reach(pair.end(0), region, access, {local.data(), size}) == Status::done);
            REQUIRE(eventually([&] { return std::equal(&local[0], &local[size], &remote[0]); }));

            std::ranges::fill(remote, theirs);
            std::ranges::fill(local, ours);
            Access tried = access;
            if (misuse == Misuse::revoked) pair.end(1).revoke(access);
            if (misuse == Misuse::past_the_end) region.address += size;
            if (misuse == Misuse::other_way) {
                tried = access == Access::remote_read ? Access::remote_write : Access::remote_read;
            }
            // On iWARP a Write completes when it leaves, so only the channel's end tells.
            reach(pair.end(0), region, tried, {local.data(), 1});
            CHECK(breaks(pair.end(0)));
            CHECK(std::ranges::count(remote, theirs) == size + 1);
            CHECK(std::ranges::count(local, ours) == size + 1);
        }
    }
}

TEST_CASE("messages that came before the peer left still count", "[.verbs]") {
    sim::VerbsPair pair;
    std::ranges::fill(pair.end(0).reserve(16, 0), std::byte{7});
    pair.end(0).insist_on_next();
    pair.end(0).post(16, 0, fabric::both_sides);
    pair.destroy(0);
    REQUIRE(eventually([&] { return !pair.end(1).receive().bytes.empty(); }));
    pair.end(1).release();
    CHECK(breaks(pair.end(1)));
}

TEST_CASE("two peers of one process cannot use each other's keys", "[.verbs]") {
    constexpr std::byte theirs{1}, ours{2};
    for (const Access access : {Access::remote_read, Access::remote_write}) {
        CAPTURE(access);
        std::vector<std::byte> remote(100, theirs), local(100, ours);
        sim::VerbsPair meant;
        sim::VerbsPair other{{.cookie = 2}};
        const fabric::Region region = meant.end(1).expose(remote, access).value();
        reach(other.end(0), region, access, local);
        CHECK(breaks(other.end(0)));
        CHECK(std::ranges::count(remote, theirs) == 100);
        CHECK(std::ranges::count(local, ours) == 100);
        REQUIRE(reach(meant.end(0), region, access, local) == Status::done);
        CHECK(eventually([&] { return remote == local; }));
    }
}

TEST_CASE("a long transfer goes in pieces, each registered by itself", "[.verbs]") {
    constexpr std::size_t size = (3 << 20) + 5;
    for (const Access access : {Access::remote_read, Access::remote_write}) {
        sim::VerbsPair pair;
        std::vector<std::byte> remote(size), local(size);
        sim::Random{test_seed()}.fill(access == Access::remote_read ? remote : local);
        const std::uint64_t before = pair.end(0).counters().registrations;
        const fabric::Region region = pair.end(1).expose(remote, access).value();
        REQUIRE(reach(pair.end(0), region, access, local) == Status::done);
        CHECK(pair.end(0).counters().registrations == before + 4);
        CHECK(eventually([&] { return remote == local; }));
    }
}

TEST_CASE("a connection that follows a closed one has its memory, and works", "[.verbs]") {
    std::set<std::uint32_t> numbers;
    for (int round = 0; round < 4; ++round) {
        CAPTURE(round);
        {
            sim::VerbsPair pair;
            burst(pair, 100, 700);
            for (const unsigned end : {0U, 1U}) {
                CHECK((round == 0 || pair.end(end).counters().registrations == 0));
                // Except on iWARP, the last peer's host may still refuse the old one as stale.
                const Kit& kit = pair.end(end).kit();
                CHECK((numbers.insert(kit.pair.number()).second || kit.device->is_iwarp()));
            }
        }
        do sim::await_rdma_events(20ms);
        while (!fabric::verbs::Hub::get().crew().idle());
    }
}

TEST_CASE("a path is probed once after traffic, and for as long as word is expected", "[.verbs]") {
    sim::VerbsPair pair;
    VerbsChannel& watcher = pair.end(1);
    watcher.set_peer_beacon(pair.end(0).beacon());
    Instant now = os::now();
    const auto probes_in_next_turn = [&](bool expects_word) {
        const std::uint64_t before = watcher.counters().work_requests;
        watcher.tend(now, expects_word);
        watcher.tend(now += VerbsChannel::probe_interval, expects_word);
        REQUIRE(eventually(
            [&] { return watcher.receive().bytes.empty() && !watcher.path_is_unchecked(); }));
        return watcher.counters().work_requests - before;
    };
    CHECK(probes_in_next_turn(false) == 0);
    REQUIRE(carries(pair));
    CHECK(watcher.path_is_unchecked());
    CHECK(probes_in_next_turn(false) == 1);
    CHECK(probes_in_next_turn(false) == 0);
    CHECK(probes_in_next_turn(true) == 1);
    CHECK(probes_in_next_turn(true) == 1);
    CHECK_FALSE(watcher.broken());
}
