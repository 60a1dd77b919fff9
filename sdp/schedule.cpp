// When a connection looks for its other end, and how often it tries again.
#include <new>

#include "sdp/connection.h"
#include "sdp/limits.h"
#include "sdp/log.h"
#include "sdp/pool.h"
#include "sdp/process.h"
#include "sdp/service.h"
#include "sdp/thread_state.h"

namespace sdp {
namespace {

using Kind = Meeting::Outcome::Kind;

constexpr std::uint8_t most_attempts = 8;
// A peer with the library nearly always comes within this many steps. After them the connection is
// shown as having no peer, and is looked at only now and then, so that a plain peer costs nothing.
constexpr std::uint32_t eager_steps = 64;
constexpr std::uint64_t calls_per_lazy_step = 32;
constexpr std::uint64_t calls_before_retry = 4;

constinit std::atomic<Instant::rep> next_sweep{0};

}  // namespace

void Connection::set_reason(Reason reason) {
    if (std::exchange(record_->reason, reason) == reason || !started_) return;
    if (reason == Reason::meeting || reason == Reason::peer_left || descriptors_ == 0) return;
    const ReasonText text = describe(reason);
    const int level = decision_.family == config::Family::sdp ? log_error : log_connection;
    log(level, "descriptor {} stays on TCP ({}): {}", fd_, text.code, text.advice);
}

void Connection::schedule_meeting(std::uint64_t after_calls) {
    const bool may = pinned_ == Reason::none && attempts_ < most_attempts && descriptors_ > 0;
    next_meeting_step_ = may ? calls_ + after_calls : no_more_meetings;
}

void Connection::show_setback(Reason reason) {
    // That the peer has not come back says less than why it left.
    if (reason != Reason::no_peer || record_->was_offloaded == 0) set_reason(reason);
}

void Connection::retry_later(Reason reason) {
    show_setback(reason);
    const std::uint64_t calls = calls_before_retry << (2U * attempts_++);
    schedule_meeting(std::max<std::uint64_t>(calls, offload_after()));
}

Reason Connection::commit() {
    if (!service::start()) return Reason::no_resources;
    if (!engaged_ && family_ && !family_.engage(family_watchers_)) return Reason::forked;
    engaged_ = true;
    return Reason::none;
}

bool Connection::open_meeting() {
    const tcp::State state = tcp::state(fd());
    if (state == tcp::State::connecting) return false;
    const std::optional<tcp::FourTuple> ends = tcp::four_tuple(fd());
    if (state != tcp::State::established || !ends) {
        end_meeting({Kind::hopeless, Reason::peer_left});
        return false;
    }
    if (tcp::needs_kernel(fd())) {
        mark_pinned(Reason::unsupported_call);
        return false;
    }
    Reason reason = Reason::none;
    meeting_ = begin_meeting(*this, *ends, reason);
    if (!meeting_) {
        end_meeting({reason == Reason::no_resources ? Kind::failed : Kind::hopeless, reason});
        return false;
    }
    meeting_steps_ = 0;
    meeting_began_ = os::now();
    if (record_->reason == Reason::not_busy) set_reason(Reason::meeting);
    return true;
}

// `idle`: this step does not come from a call on this connection.
void Connection::step_meeting(bool idle) {
    if (pinned_ != Reason::none) {
        drop_meeting();
        next_meeting_step_ = no_more_meetings;
        return;
    }
    if (!idle)
        schedule_meeting(meeting_ && meeting_steps_ >= eager_steps ? calls_per_lazy_step : 1);
    if (process::leaving() || in_signal_handler() || (!meeting_ && !open_meeting())) return;
    const Instant now = os::now();
    if (!idle && ++meeting_steps_ == eager_steps && record_->reason == Reason::meeting) {
        record_->reason = Reason::no_peer;
    }
    const bool overdue = now - meeting_began_ >= meeting_deadline;
    Meeting::Outcome outcome =
        meeting_->step(*this, overdue && (idle || meeting_steps_ >= eager_steps));
    if (outcome.kind != Kind::pending) {
        end_meeting(std::move(outcome));
    } else if (outcome.reason != Reason::meeting) {
        show_setback(outcome.reason);
    }
    if (!idle) sweep_meetings(now);
}

// A meeting that has been answered holds the family's word, which relatives would wait for in vain.
void Connection::drop_meeting() {
    meeting_.reset();
    if (!offload_ && std::exchange(engaged_, false) && family_) family_.disengage();
}

void Connection::end_meeting(Meeting::Outcome outcome) {
    meeting_.reset();
    next_meeting_step_ = no_more_meetings;
    if (outcome.kind == Kind::met) {
        blocking_ = tcp::blocking(fd());
        expects_reset_ = false;
        offload_.reset(new (std::nothrow) Offload{*this, std::move(outcome)});
        if (offload_) return offload_->advance();
        outcome = {Kind::failed, Reason::no_resources};
    }
    drop_meeting();
    // Logged also if the record has said so for a while, in anticipation.
    if (attempts_ == 0 && record_->reason == Reason::no_peer) record_->reason = Reason::meeting;
    if (outcome.kind == Kind::hopeless) attempts_ = most_attempts - 1;
    retry_later(outcome.reason);
}

// A connection that has fallen silent makes no call that could end its meeting, so others do.
// Between hosts, the service thread keeps the time.
void Connection::sweep_meetings(Instant now) {
    Instant::rep due = next_sweep.load(std::memory_order_relaxed);
    const Instant::rep following = (now + meeting_deadline / 2).time_since_epoch().count();
    if (now.time_since_epoch().count() < due ||
        !next_sweep.compare_exchange_strong(due, following)) {
        return;
    }
    for (std::uint32_t cookie = 0; Connection* other = pool::at(cookie); ++cookie) {
        if (!other->lock.try_lock()) continue;
        if (other->meeting_ && !other->meeting_->by_rdma()) other->step_meeting(true);
        other->lock.unlock();
    }
}

}  // namespace sdp
