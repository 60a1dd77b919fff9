// Looking on this host and between hosts at once.
#include "sdp/meeting/either_meeting.h"

#include "test/support/catch.h"

namespace sdp {
namespace {

using Ending = Meeting::Outcome::Kind;

struct Script {
    Ending kind = Ending::pending;
    Reason reason = Reason::meeting;
    bool answered = false;
};

class ScriptedMeeting final : public Meeting {
public:
    explicit ScriptedMeeting(const Script& script) : script_{script} {}
    Outcome step(MeetingHost& /*host*/, bool /*idle*/, bool /*last_chance*/) override {
        return {script_.kind, script_.reason};
    }
    [[nodiscard]] bool was_answered() const override { return script_.answered; }

private:
    const Script& script_;
};

struct TwoMeetings final : MeetingHost {
    [[nodiscard]] int fd() const override { return -1; }
    [[nodiscard]] bool accepted() const override { return false; }
    [[nodiscard]] const config::Settings& settings() const override { return defaults; }
    [[nodiscard]] std::uint32_t cookie() const override { return 0; }
    Reason commit() override { return Reason::none; }
    void withdraw() override { ++withdrawals; }

    std::pair<Ending, Reason> step() {
        const Meeting::Outcome outcome = both.step(*this, false, false);
        return {outcome.kind, outcome.reason};
    }

    config::Settings defaults;
    int withdrawals = 0;
    Script near, far;
    EitherMeeting both{std::make_unique<ScriptedMeeting>(near),
                       std::make_unique<ScriptedMeeting>(far)};
};

TEST_CASE("either meeting may succeed after the other has failed", "[meeting]") {
    TwoMeetings two;
    const bool far_fails = GENERATE(false, true);
    (far_fails ? two.far : two.near) = {Ending::hopeless, Reason::no_rdma};
    REQUIRE(two.step().first == Ending::pending);
    REQUIRE(two.both.by_rdma() == !far_fails);
    // A relative would wait in vain for a claim that the failed one had taken.
    REQUIRE(two.withdrawals == (far_fails ? 1 : 0));
    (far_fails ? two.near : two.far) = {Ending::met};
    REQUIRE(two.step().first == Ending::met);
}

TEST_CASE("a failure after an answer on this host ends both meetings", "[meeting]") {
    TwoMeetings two;
    two.near = {Ending::failed, Reason::no_resources, true};
    REQUIRE(two.step() == std::pair{Ending::failed, Reason::no_resources});
}

TEST_CASE("a meeting that has left this host goes on by RDMA alone", "[meeting]") {
    TwoMeetings two;
    REQUIRE(two.both.on_host());
    two.both.leave_host();
    REQUIRE_FALSE(two.both.on_host());
    two.near = {Ending::met};
    REQUIRE(two.step().first == Ending::pending);
    two.far = {Ending::hopeless, Reason::no_rdma};
    REQUIRE(two.step() == std::pair{Ending::failed, Reason::no_peer});
}

TEST_CASE("the search on this host delays the next attempt on RDMA only briefly", "[meeting]") {
    TwoMeetings two;
    two.far = {Ending::failed, Reason::port_busy};
    REQUIRE(two.step() == std::pair{Ending::pending, Reason::port_busy});
    two.both.steps = 64;
    REQUIRE(two.step() == std::pair{Ending::failed, Reason::port_busy});
}

TEST_CASE("of two failed meetings, the one that knows more gives the reason", "[meeting]") {
    TwoMeetings two;
    two.near = {Ending::failed, Reason::meeting_dir_full};
    SECTION("no device leads there") {
        two.far = {Ending::hopeless, Reason::no_rdma};
        REQUIRE(two.step() == std::pair{Ending::failed, Reason::meeting_dir_full});
    }
    SECTION("another host has answered") {
        two.far = {Ending::hopeless, Reason::wrong_key};
        REQUIRE(two.step() == std::pair{Ending::hopeless, Reason::wrong_key});
    }
}

}  // namespace
}  // namespace sdp
