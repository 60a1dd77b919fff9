// Which rings a waker may save.
#include "fabric/shm/waker.h"

#include "test/support/catch.h"

TEST_CASE("a batch is rung once, and a ring to another bell does not count for it", "[waker]") {
    namespace shm = sdp::fabric::shm;
    shm::WakeState sleepers_state{}, wakers_state{};
    shm::Peer process{0, true, false};
    sdp::fabric::Counters counters;
    shm::Waker sleeper{sleepers_state, wakers_state, process, counters};
    shm::Waker waker{wakers_state, sleepers_state, process, counters};
    sdp::os::Bell earlier, bell;
    REQUIRE((earlier.open() && bell.open()));
    const std::uint64_t batch = bell.new_batch();

    // What a waker reads if it is preempted between the two words, while the sleeper arms anew.
    sleeper.arm(sdp::fabric::readers, earlier.id(), batch);
    waker.wake(sdp::fabric::readers);
    for (int socket = 0; socket < 3; ++socket) {
        sleeper.arm(sdp::fabric::readers, bell.id(), batch);
        waker.wake(sdp::fabric::readers);
    }
    int rings = 0;
    bell.drain([&rings](std::uint32_t /*cookie*/) { ++rings; });
    CHECK(rings == 1);
}

TEST_CASE("a batch does not count as rung by the other side's ring", "[waker]") {
    namespace shm = sdp::fabric::shm;
    shm::WakeState sleepers_state{}, wakers_state{};
    shm::Peer process{0, true, false};
    sdp::fabric::Counters counters;
    shm::Waker sleeper{sleepers_state, wakers_state, process, counters};
    shm::Waker waker{wakers_state, sleepers_state, process, counters};
    sdp::os::Bell bell;
    REQUIRE(bell.open());

    // What a waker reads if its ring for the readers lets the sleeper run, and arm anew.
    sleeper.arm(sdp::fabric::readers, bell.id(), bell.new_batch());
    sleeper.arm(sdp::fabric::writers, bell.id(), bell.new_batch());
    waker.wake(sdp::fabric::both_sides);
    int rings = 0;
    bell.drain([&rings](std::uint32_t /*cookie*/) { ++rings; });
    CHECK(rings == 2);
}
