// The rules that only the verbs fabric has. They need an RDMA device, so they run only when named.
#include <algorithm>
#include <thread>

#include "test/sim/verbs_pair.h"
#include "test/support/catch.h"

namespace {

using namespace sdp;
using namespace std::chrono_literals;
using fabric::Access;
using fabric::Channel;
using fabric::verbs::VerbsChannel;
using Status = fabric::Completion::Status;

template <class Condition>
bool eventually(Condition holds) {
    for (const Instant deadline = os::now() + 30s; !holds(); std::this_thread::yield()) {
        if (os::now() >= deadline) return false;
    }
    return true;
}

bool cookie_comes(std::uint64_t cookie, Duration longest) {
    for (const Instant deadline = os::now() + longest; os::now() < deadline;) {
        if (std::ranges::count(sim::await_rdma_events(deadline - os::now()), cookie) > 0)
            return true;
    }
    return false;
}

bool try_send(Channel& channel, std::size_t header, std::size_t payload, std::byte filling) {
    const Bytes space = channel.reserve(header, payload);
    if (space.empty()) return false;
    std::ranges::fill(space, filling);
    channel.post(header, payload, fabric::readers);
    return true;
}

// Returns how the peer's Read or Write of the whole region ended.
Status reach(Channel& peer, const fabric::Region& region, Access access, Bytes local) {
    if (access == Access::remote_read) {
        peer.start_read(region, 0, local, false);
    } else {
        peer.start_write(region, local, false);
    }
    Status status = Status::pending;
    REQUIRE(eventually([&] {
        sim::await_rdma_events({});
        peer.receive();
        status = (access == Access::remote_read ? peer.poll_read() : peer.poll_write()).status;
        return status != Status::pending;
    }));
    return status;
}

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
    for (const std::size_t size : {3000UL, VerbsChannel::message_bytes}) {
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
        REQUIRE(try_send(pair.end(0), 0, VerbsChannel::message_bytes, {}));
        REQUIRE(eventually([&] { return pair.end(0).poll_read().status == Status::done; }));
        REQUIRE((local == remote));
    }
}

TEST_CASE("payload wakes only an end that has armed, and other messages always do", "[.verbs]") {
    sim::VerbsPair pair;
    REQUIRE(try_send(pair.end(0), 16, 1, {}));
    REQUIRE(eventually([&] { return pair.end(1).has_news(fabric::readers); }));
    // On iWARP every message wakes.
    if (const char* provider = std::getenv("LAB_PROVIDER"); provider && provider[0] == 'r') {
        CHECK_FALSE(cookie_comes(1, 100ms));
    }
    REQUIRE(try_send(pair.end(0), 16, 0, {}));
    CHECK(cookie_comes(1, 30s));
    pair.end(1).arm(fabric::readers, 0);
    REQUIRE(try_send(pair.end(0), 16, 1, {}));
    CHECK(cookie_comes(1, 30s));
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
            CHECK(eventually([&] {
                sim::await_rdma_events(1ms);
                pair.end(0).receive();
                return pair.end(0).broken();
            }));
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
    CHECK(eventually([&] {
        sim::await_rdma_events(1ms);
        return pair.end(1).receive().bytes.empty() && pair.end(1).broken();
    }));
}

TEST_CASE("a path is probed once after traffic, and then left in peace", "[.verbs]") {
    sim::VerbsPair pair;
    VerbsChannel& watcher = pair.end(1);
    watcher.set_peer_beacon(pair.end(0).beacon());
    CHECK(watcher.watch_path(os::now()) == never);
    REQUIRE(try_send(pair.end(0), 16, 1, {}));
    REQUIRE(cookie_comes(1, 30s));
    const Instant due = watcher.watch_path(os::now());
    REQUIRE(due != never);
    CHECK(watcher.watch_path(due) == due + VerbsChannel::probe_patience);
    CHECK(eventually([&] { return watcher.watch_path(due) == never; }));
    CHECK_FALSE(watcher.broken());
    CHECK(watcher.counters().work_requests == 1);
}
