// The back-off towards a host with which meetings keep failing.
#include "sdp/verbs_backoff.h"

#include "test/support/catch.h"

using namespace std::chrono_literals;
using sdp::HostBackoff;
using sdp::Reason;

TEST_CASE("repeated failures pause meetings with that host, for longer each time", "[backoff]") {
    const HostBackoff::Host host{1};
    HostBackoff backoff;
    sdp::Instant now{1h};
    for (unsigned i = 0; i < HostBackoff::free_failures; ++i) {
        backoff.failed(host, Reason::no_peer, now);
        CHECK_FALSE(backoff.refusal(host, now));
    }
    for (const auto pause : {1s, 2s, 4s, 8s, 16s, 32s, 64s, 64s}) {
        backoff.failed(host, Reason::wrong_key, now);
        backoff.failed(host, Reason::no_peer, now + 1ms);  // was already under way
        CHECK(backoff.refusal(host, now + pause - 1ms) == Reason::wrong_key);
        CHECK_FALSE(backoff.refusal(HostBackoff::Host{2}, now));
        now += pause;
        CHECK_FALSE(backoff.refusal(host, now));
    }
    backoff.succeeded(host);
    backoff.failed(host, Reason::no_peer, now);
    CHECK_FALSE(backoff.refusal(host, now));
}
