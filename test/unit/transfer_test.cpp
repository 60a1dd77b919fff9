// The protocol's parts by themselves: the wire format, credits, the chooser, and bad input.
#include <functional>

#include "test/sim/bad_peer.h"
#include "test/sim/connection.h"
#include "test/sim/random.h"
#include "test/support/catch.h"
#include "test/support/seed.h"

namespace {

using namespace sdp;
using namespace sdp::transfer;
using namespace std::chrono_literals;

std::vector<std::byte> from_hex(std::string text) {
    std::erase(text, ' ');
    std::vector<std::byte> bytes;
    for (std::size_t at = 0; at < text.size(); at += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoul(text.substr(at, 2), nullptr, 16)));
    }
    return bytes;
}

std::vector<std::byte> encoded(const Bsdh& header, const Body& body) {
    std::vector<std::byte> bytes(bsdh_size + body_size(header.mid), std::byte{0xEE});
    encode(bytes.data(), header);
    encode(bytes.data() + bsdh_size, header.mid, body);
    return bytes;
}

bool decodes(const std::string& hex, bool may_have_grown = false) {
    Decoded message;
    return decode(from_hex(hex), may_have_grown, message);
}

// Feeds a Race with sends whose duration a cost model gives, in nanoseconds per byte.
class Racetrack {
public:
    struct Result {
        double zero_copy_share = 0;
        int lead_changes = 0;
    };

    Result run(std::size_t size, Duration time, double bcopy_cost, double zero_copy_cost,
               double noise = 0) {
        Result result;
        Duration by_zero_copy{};
        for (const Instant end = now_ + time; now_ < end;) {
            const bool led = race_.zero_copy_leads();
            const bool zero_copy = race_.choose(size, now_, [this] { return delivered_; });
            if (delivered_ > 0 && race_.zero_copy_leads() != led) ++result.lead_changes;
            const double jitter = 1 + noise * (static_cast<double>(random_.below(2001)) / 1000 - 1);
            Duration took{std::lround((zero_copy ? zero_copy_cost : bcopy_cost) * jitter *
                                      static_cast<double>(size))};
            // Now and then the sender loses its core.
            if (noise > 0 && random_.one_in(500)) took += 4ms;
            now_ += took;
            delivered_ += size;
            if (zero_copy) by_zero_copy += took;
        }
        result.zero_copy_share = std::chrono::duration<double>{by_zero_copy} / time;
        return result;
    }

private:
    Race race_;
    sim::Random random_{test_seed()};
    Instant now_{1s};
    std::uint64_t delivered_ = 0;
};

std::uint32_t turns_sat_out(Backoff& backoff) {
    std::uint32_t turns = 0;
    while (!backoff.ready()) ++turns;
    return turns;
}

// The fault of a fresh connection's end 0, after end 1 has sent what `forge` says.
Fault fault_after(const std::function<void(Link&)>& forge, bool greets = true) {
    const std::unique_ptr<sim::Pair> pair = sim::connect_shm(0);
    Endpoint endpoint{pair->end(0), {}, true, max_window};
    Link peer{pair->end(1)};
    if (greets) {
        endpoint.sink().invite();
        peer.send_control(Mid::hello_ack, {.code = protocol_version, .count = 4096});
        peer.send_control(Mid::invite);
        peer.send_control(Mid::seam);
        endpoint.poll();
        endpoint.source().open(0);
    }
    forge(peer);
    endpoint.poll();
    return endpoint.fault();
}

}  // namespace

TEST_CASE("each message has the bytes that the protocol prescribes", "[wire]") {
    const Body body{
        .code = 0x90,
        .count = 0x0A0B0C0D,
        .offset = 0x1112131415161718,
        .region = {.address = 0x2122232425262728, .length = 0x31323334, .key = 0x41424344}};
    const std::string count = "0a0b0c0d";
    const std::string offset = "1112131415161718";
    const std::string region = "31323334 41424344 2122232425262728";
    const std::string long_body = "90000000" + count + offset;
    const std::tuple<Mid, std::string, std::string> messages[] = {
        {Mid::hello, "00", long_body},
        {Mid::hello_ack, "01", long_body},
        {Mid::disconn, "02", ""},
        {Mid::abort_conn, "03", ""},
        {Mid::send_sm, "04", ""},
        {Mid::rdma_wr_compl, "05", count},
        {Mid::rdma_rd_compl, "06", count},
        {Mid::mode_change, "07", "90000000"},
        {Mid::srcavail_cancel, "08", ""},
        {Mid::sinkavail_cancel, "09", ""},
        {Mid::sink_cancel_ack, "0a", ""},
        {Mid::ch_rcv_buf, "0b", count},
        {Mid::ch_rcv_buf_ack, "0c", count},
        {Mid::susp_comm, "0d", long_body},
        {Mid::susp_comm_ack, "0e", long_body},
        {Mid::invite, "40", ""},
        {Mid::seam, "41", offset},
        {Mid::consumed, "42", offset},
        {Mid::next_srcavail, "43", region},
        {Mid::claim, "44", long_body},
        {Mid::verdict, "45", "90000000"},
        {Mid::question, "46", ""},
        {Mid::report, "47", long_body},
        {Mid::report_step, "48", count},
        {Mid::rdma_wr_ack, "49", ""},
        {Mid::doubt, "4a", ""},
        {Mid::sinkavail, "fd", region + count},
        {Mid::srcavail, "fe", region},
        {Mid::data, "ff", ""},
    };
    for (const auto& [mid, mid_hex, body_hex] : messages) {
        CAPTURE(mid_hex);
        std::vector<std::byte> wanted =
            from_hex(mid_hex + "00 0102 00000000 03040506 0708090a" + body_hex);
        wanted[7] = static_cast<std::byte>(wanted.size());
        const Bsdh header{mid, 0x0102, static_cast<std::uint32_t>(wanted.size()), 0x03040506,
                          0x0708090A};
        CHECK((encoded(header, body) == wanted));
        Decoded message;
        REQUIRE(decode(wanted, false, message));
        CHECK((encoded(message.header, message.body) == wanted));
    }
}

TEST_CASE("malformed messages do not decode", "[wire]") {
    const std::string sequence = "00000001 00000000";
    CHECK(decodes("ff00 0008 00000011" + sequence + "61"));
    CHECK_FALSE(decodes("ff00 0008 0000000f 00000001 000000"));
    CHECK_FALSE(decodes("ff00 0008 00000012" + sequence + "61", true));
    CHECK_FALSE(decodes("ff00 0008 00000011" + sequence + "6162"));
    CHECK(decodes("ff00 0008 00000011" + sequence + "6162", true));
    CHECK_FALSE(decodes("7f00 0008 00000010" + sequence));
    CHECK_FALSE(decodes("0500 0008 00000012" + sequence + "0000"));
    CHECK_FALSE(decodes("0400 0008 00000011" + sequence + "61"));
    CHECK_FALSE(decodes("4400 0008 00000014" + sequence + "00000000"));
    CHECK_FALSE(decodes("4500 0008 00000010" + sequence));
    CHECK_FALSE(decodes("4600 0008 00000011" + sequence + "61"));
    CHECK_FALSE(decodes("4b00 0008 00000010" + sequence));
    CHECK(decodes("0000 0008 00000021" + sequence + "31000000 00001000 0000000000000000 61"));
}

TEST_CASE("the last two credits are kept for control messages and updates", "[credits]") {
    Credits credits{8};
    const auto spend = [&credits](CreditsNeeded needed) {
        int sent = 0;
        for (; credits.allow(needed); ++sent) credits.stamp(Mid::data, bsdh_size);
        return sent;
    };
    CHECK(spend(CreditsNeeded::payload) == 6);
    CHECK(spend(CreditsNeeded::control) == 1);
    CHECK(spend(CreditsNeeded::update) == 1);
    // Messages 0 to 7 have gone, and three of them are still unacknowledged.
    REQUIRE(credits.accept({.bufs = 16, .sequence = 0, .acknowledged = 4}));
    CHECK(spend(CreditsNeeded::update) == 13);
}

TEST_CASE("a header must be in sequence, and acknowledge only what was sent", "[credits]") {
    Credits credits{8};
    CHECK(credits.stamp(Mid::hello, 32).sequence == 0);
    CHECK_FALSE(credits.accept({.bufs = 8, .sequence = 1, .acknowledged = 0}));
    CHECK_FALSE(credits.accept({.bufs = 8, .sequence = 0, .acknowledged = 1}));
    CHECK_FALSE(credits.accept({.bufs = 2, .sequence = 0, .acknowledged = 0}));
    CHECK(credits.accept({.bufs = 8, .sequence = 0, .acknowledged = 0}));
}

TEST_CASE("an update is due after half the buffers, unless a message has carried it", "[credits]") {
    Credits credits{8};
    for (int i = 0; i < 3; ++i) credits.buffer_posted_again();
    CHECK_FALSE(credits.update_due());
    credits.buffer_posted_again();
    CHECK(credits.update_due());
    CHECK(credits.stamp(Mid::data, bsdh_size).acknowledged == 3);
    CHECK_FALSE(credits.update_due());
}

TEST_CASE("the race finds the cheaper mode, whatever it guessed from the size", "[chooser]") {
    for (const std::size_t size : {64 << 10, 1 << 20}) {
        CAPTURE(size);
        CHECK(Racetrack{}.run(size, 2s, 0.2, 0.1).zero_copy_share > 0.9);
        CHECK(Racetrack{}.run(size, 2s, 0.1, 0.2).zero_copy_share < 0.1);
    }
}

TEST_CASE("a short connection spends little on a method that clearly loses", "[chooser]") {
    CHECK(Racetrack{}.run(64 << 10, 150ms, 0.06, 0.1).zero_copy_share < 0.05);
}

TEST_CASE("the race follows a change of costs within half a second", "[chooser]") {
    Racetrack track;
    for (int round = 0; round < 3; ++round) {
        track.run(256 << 10, 500ms, 0.2, 0.1);
        CHECK(track.run(256 << 10, 2s, 0.2, 0.1).zero_copy_share > 0.9);
        track.run(256 << 10, 500ms, 0.07, 0.1);
        CHECK(track.run(256 << 10, 2s, 0.07, 0.1).zero_copy_share < 0.1);
    }
}

TEST_CASE("a leader that turns slow is challenged at once", "[chooser]") {
    for (const Duration settled : {1000ms, 1040ms, 1080ms}) {
        Racetrack track;
        track.run(256 << 10, settled, 0.06, 0.1);
        track.run(256 << 10, 40ms, 0.2, 0.1);
        CHECK(track.run(256 << 10, 200ms, 0.2, 0.1).zero_copy_share > 0.9);
    }
}

TEST_CASE("the race does not flap under noise", "[chooser]") {
    CAPTURE(test_seed());
    // 20 seconds hold 10,000 laps.
    const auto noisy = [](double bcopy, double zero_copy) {
        return Racetrack{}.run(256 << 10, 20s, bcopy, zero_copy, 0.5);
    };
    CHECK(noisy(0.15, 0.1).zero_copy_share > 0.9);
    CHECK(noisy(0.1, 0.15).zero_copy_share < 0.1);
    CHECK(noisy(0.15, 0.1).lead_changes <= 10);
    CHECK(noisy(0.1, 0.15).lead_changes <= 10);
    CHECK(noisy(0.1, 0.1).lead_changes <= 100);
}

TEST_CASE("back-off grows to its limit, and shrinks with success", "[chooser]") {
    Backoff backoff{32};
    CHECK(turns_sat_out(backoff) == 0);
    for (const std::uint32_t turns : {1, 4, 16, 32, 32}) {
        backoff.failed();
        CHECK(turns_sat_out(backoff) == turns);
    }
    backoff.failed();
    for (int i = 0; i < 3; ++i) backoff.succeeded();
    CHECK(turns_sat_out(backoff) == 0);
    backoff.failed();
    CHECK(turns_sat_out(backoff) == 4);
}

TEST_CASE("a source advertises again once the peer's SrcAvail is over", "[chooser]") {
    const std::unique_ptr<sim::Pair> pair = sim::connect_simulated(test_seed());
    sim::Connection connection{*pair};
    // Large enough for zero copy to be the first guess.
    constexpr std::size_t size = 256 << 10;
    // The change to Pipelined mode comes first, or it could fill a short send queue.
    for (const unsigned from : {0U, 1U}) {
        std::vector<std::byte> bytes(Policy::measured_floor);
        connection.send(from, bytes);
        connection.flush();
        REQUIRE(connection.receive(1 - from, bytes) == bytes.size());
        connection.flush();
    }
    for (const unsigned from : {0U, 1U}) {
        CAPTURE(test_seed(), from);
        // The fabric may expose only a part of the buffer at a time.
        sim::OwnSend send{size, true};
        std::vector<std::byte> got(std::min(size, pair->end(0).limits().max_region));
        connection[from].send(send.call, {});
        connection.flush();
        CHECK(connection[from].source().tally().adverts >= 1);
        CHECK(connection.receive(1 - from, got) == got.size());
        do connection.flush();
        while (!connection[from].source().settle(send.call));
    }
}

TEST_CASE("a call's next region is advertised before the first has been read", "[pipeline]") {
    constexpr std::size_t part = 256 << 10;
    const std::unique_ptr<sim::Pair> pair = sim::connect_shm(0);
    sim::Connection connection{*pair};
    std::vector<std::byte> sent(3 * part);
    std::vector<std::byte> got(sent.size());
    sim::Random{test_seed()}.fill(sent);
    const std::array parts{iovec{sent.data(), part}, iovec{&sent[part], part},
                           iovec{&sent[2 * part], part}};
    SendCall call{.bytes = {parts.data(), sent.size()}, .may_wait = true};
    connection[0].send(call, {});
    CHECK(connection[0].source().tally().adverts == 2);
    REQUIRE(connection.receive(1, std::span{got}.first(part)) == part);
    connection[0].send(call, {});
    CHECK(connection[0].source().tally().adverts == 3);

    SECTION("one read takes both") {
        REQUIRE(connection.receive(1, std::span{got}.subspan(part)) == 2 * part);
        CHECK(connection[0].send(call, {}).kind == Step::Kind::done);
        CHECK((got == sent));
        CHECK(connection[1].sink().tally().srcavail == sent.size());
    }
    SECTION("a cancel counts exactly what was read") {
        REQUIRE(connection.receive(1, std::span{got}.subspan(part, part + 100)) == part + 100);
        REQUIRE(connection[0].source().settle(call));
        CHECK(call.bytes.remaining() == part - 100);
        CHECK(connection.receive(1, got) == 0);
    }
}

TEST_CASE("after an abort at any moment, calls settle without the peer", "[bad peer]") {
    constexpr std::size_t size = 3000;
    int held = 0;
    for (std::uint64_t seed = test_seed(); seed < test_seed() + 1000; ++seed) {
        CAPTURE(seed);
        sim::Random random{seed};
        const auto pair = (random.one_in(4) ? sim::connect_shm : sim::connect_simulated)(seed);
        sim::Connection connection{*pair, random.pick({Mode::srcavail, Mode::sinkavail})};
        sim::OwnSend send{size, true};
        sim::OwnReceive receive{size, true};
        random.fill(send.buffer);
        for (std::size_t steps = random.below(40); steps > 0; --steps) {
            if (random.one_in(3) && !send.call.bytes.empty()) connection[0].send(send.call, {});
            if (random.one_in(3)) connection[1].receive(receive.call);
            if (random.one_in(3)) connection[1].sink().offer(receive.call);
            pair->step();
        }
        held += connection[0].source().holds(send.call) + connection[1].sink().holds(receive.call);
        for (const unsigned end : {0U, 1U}) {
            connection[end].source().stop(false);
            connection[end].sink().stop(false);
            pair->end(end).disconnect();
            connection[end].source().abort();
            connection[end].sink().abort();
            REQUIRE((end == 0 ? connection[0].source().settle(send.call)
                              : connection[1].sink().settle(receive.call)));
        }
        REQUIRE(std::memcmp(receive.buffer.data(), send.buffer.data(), receive.moved()) == 0);
    }
    CHECK(held > 100);
}

TEST_CASE("a message that the state does not allow is a fault", "[bad peer]") {
    const auto after = [](Mid mid, const Body& body = {}, bool greets = true) {
        return fault_after([&](Link& peer) { peer.send_control(mid, body); }, greets);
    };
    const fabric::Region region{.length = 100};
    CHECK(after(Mid::data) == Fault::none);
    CHECK(after(Mid::srcavail_cancel) == Fault::none);
    CHECK(after(Mid::ch_rcv_buf) == Fault::none);
    CHECK(after(Mid::abort_conn) == Fault::aborted);
    CHECK(after(Mid::hello, {.code = 0x22, .count = 4096}, false) == Fault::version);
    CHECK(after(Mid::hello, {.code = 0x31, .count = 4096}, false) == Fault::version);
    CHECK(after(Mid::hello, {.code = 0x4F, .count = 4096}, false) == Fault::none);
    CHECK(after(Mid::hello, {.code = protocol_version, .count = 16}, false) == Fault::protocol);
    CHECK(after(Mid::data, {}, false) == Fault::protocol);
    CHECK(after(Mid::srcavail, {.region = region}) == Fault::protocol);
    CHECK(after(Mid::next_srcavail, {.region = region}) == Fault::protocol);
    CHECK(after(Mid::sinkavail, {.region = region}) == Fault::protocol);
    CHECK(after(Mid::mode_change, {.code = 0x10}) == Fault::protocol);
    CHECK(after(Mid::mode_change, {.code = 0x90}) == Fault::protocol);
    CHECK(after(Mid::consumed, {.offset = 1}) == Fault::protocol);
    for (const Mid mid :
         {Mid::hello, Mid::seam, Mid::send_sm, Mid::rdma_rd_compl, Mid::rdma_wr_compl,
          Mid::sink_cancel_ack, Mid::report_step, Mid::rdma_wr_ack, Mid::doubt, Mid::susp_comm,
          Mid::susp_comm_ack, Mid::disconn}) {
        CAPTURE(mid);
        CHECK(after(mid) == Fault::protocol);
    }
    for (const Mid mid : {Mid::claim, Mid::verdict, Mid::question, Mid::report}) {
        CAPTURE(mid);
        CHECK(after(mid) == Fault::none);
        CHECK(after(mid, {}, false) == Fault::protocol);
    }
}

TEST_CASE("a peer's random mischief causes a fault at worst", "[bad peer]") {
    constexpr int runs = 2000;
    for (const auto mischief : {sim::send_bad_messages, sim::scribble_on_segment}) {
        int faults = 0;
        for (std::uint64_t seed = test_seed(); seed < test_seed() + runs; ++seed) {
            CAPTURE(seed, mischief == sim::scribble_on_segment);
            sim::Random random{seed};
            std::vector<std::byte> script(random.between(1, 1500));
            random.fill(script);
            Fault fault = Fault::none;
            REQUIRE_NOTHROW(fault = mischief(script));
            if (fault != Fault::none) ++faults;
        }
        CHECK(faults > runs / 10);
    }
}
