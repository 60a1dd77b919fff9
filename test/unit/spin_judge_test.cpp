// How many spins may fail before a thread rests.
#include "sdp/runtime/spin.h"
#include "test/support/catch.h"

namespace {

// Of a thousand waits, of which each `period`th would spin in vain.
int spins_when_failing(int period, bool cheaply) {
    sdp::SpinJudge judge;
    int spins = 0;
    for (int wait = 1; wait <= 1000; ++wait) {
        if (judge.rests()) continue;
        ++spins;
        wait % period == 0 ? judge.wasted(cheaply) : judge.paid();
    }
    return spins;
}

}  // namespace

TEST_CASE("a thread spins for as long as its failures cost less than its successes save") {
    CHECK(spins_when_failing(6, false) == 1000);
    CHECK(spins_when_failing(3, false) < 500);
    CHECK(spins_when_failing(3, true) == 1000);
    CHECK(spins_when_failing(1, true) < 20);
}
