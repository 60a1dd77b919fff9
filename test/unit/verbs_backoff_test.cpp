// Turns at dialling a host, and the back-off towards one with which meetings keep failing.
#include "sdp/meeting/verbs_backoff.h"

#include "test/support/catch.h"

using namespace std::chrono_literals;
using sdp::HostBackoff;
using sdp::Instant;
using sdp::Reason;

namespace {

constexpr HostBackoff::Host host{.client = {1}};
constexpr HostBackoff::Host other_host{.client = {2}};
constexpr HostBackoff::Host other_service{.client = {1}, .service = {.port = {0, 80}}};

std::optional<Reason> refusal(HostBackoff& backoff, const HostBackoff::Host& whom, Instant now) {
    const std::optional<Reason> reason = backoff.take_turn(whom, now, now + 1h);
    if (!reason) backoff.return_turn(whom, now + 1h);
    return reason;
}

}  // namespace

TEST_CASE("repeated failures pause meetings with that host, for longer each time", "[backoff]") {
    HostBackoff backoff;
    Instant now{1h};
    for (unsigned i = 0; i < HostBackoff::free_failures; ++i) {
        backoff.failed(host, Reason::no_peer, now);
        CHECK_FALSE(refusal(backoff, host, now));
    }
    for (const auto pause : {1s, 2s, 4s, 8s, 16s, 32s, 64s, 64s}) {
        backoff.failed(host, Reason::wrong_key, now);
        backoff.failed(host, Reason::no_peer, now + 1ms);  // was already under way
        CHECK(refusal(backoff, host, now + pause - 1ms) == Reason::wrong_key);
        CHECK_FALSE(refusal(backoff, other_host, now));
        CHECK_FALSE(refusal(backoff, other_service, now));
        now += pause;
        CHECK_FALSE(refusal(backoff, host, now));
    }
    SECTION("after a pause, one connection tries for all") {
        CHECK_FALSE(backoff.take_turn(host, now, now + 20s));
        CHECK(refusal(backoff, host, now) == Reason::wrong_key);
    }
    backoff.succeeded(host);
    backoff.failed(host, Reason::no_peer, now);
    CHECK_FALSE(refusal(backoff, host, now));
}

TEST_CASE("only a few connections dial one host at once", "[backoff]") {
    HostBackoff backoff;
    const Instant now{1h};
    for (std::size_t i = 0; i < HostBackoff::most_at_once; ++i) {
        CHECK_FALSE(backoff.take_turn(host, now, now + 20s));
    }
    CHECK(refusal(backoff, host, now) == Reason::meeting);
    CHECK_FALSE(refusal(backoff, other_host, now));
    CHECK_FALSE(refusal(backoff, host, now + 20s));
    backoff.return_turn(host, now + 20s);
    CHECK_FALSE(refusal(backoff, host, now));
}
