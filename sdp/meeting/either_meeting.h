// Two meetings at once, for an end that cannot tell whether its peer is on this host.
#pragma once

#include <utility>

#include "sdp/meeting/meeting.h"

namespace sdp {

class EitherMeeting final : public Meeting {
public:
    EitherMeeting(std::unique_ptr<Meeting> on_host, std::unique_ptr<Meeting> between_hosts)
        : near_{std::move(on_host)}, far_{std::move(between_hosts)} {}

    Outcome step(MeetingHost& host, bool idle, bool last_chance) override {
        if (near_) {
            Outcome outcome = near_->step(host, idle, last_chance);
            // The other would keep the claim, for which a relative might be waiting.
            if (outcome.kind == Outcome::Kind::met || near_->was_answered()) return outcome;
            if (outcome.kind != Outcome::Kind::pending) near_.reset();
            near_reason_ = outcome.reason;
        }
        if (far_) {
            Outcome outcome = far_->step(host, idle, last_chance);
            if (outcome.kind == Outcome::Kind::met || outcome.kind == Outcome::Kind::pending)
                return outcome;
            far_.reset();
            host.withdraw();
            far_reason_ = outcome.reason;
            far_may_work_ = outcome.kind == Outcome::Kind::failed;
        }
        // That no RDMA device leads there says little about a peer that may be on this host.
        const bool near_knows_more = far_reason_ == Reason::no_rdma;
        const Reason reason = near_knows_more ? near_reason_ : far_reason_;
        if (near_ && (!far_may_work_ || steps < steps_for_near))
            return {Outcome::Kind::pending, reason};
        const bool hopeless = !far_may_work_ && !near_knows_more;
        return {hopeless ? Outcome::Kind::hopeless : Outcome::Kind::failed,
                reason == Reason::meeting ? Reason::no_peer : reason};
    }
    [[nodiscard]] bool by_rdma() const override { return far_ != nullptr; }
    [[nodiscard]] bool on_host() const override { return near_ != nullptr; }
    void leave_host() override { near_.reset(); }

private:
    // After them it no longer holds up the next attempt between hosts.
    static constexpr std::uint32_t steps_for_near = 64;

    std::unique_ptr<Meeting> near_, far_;
    Reason near_reason_ = Reason::meeting;
    Reason far_reason_ = Reason::none;
    bool far_may_work_ = false;
};

}  // namespace sdp
