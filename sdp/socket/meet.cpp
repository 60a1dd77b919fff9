// Opening, stepping and ending a meeting.
#include "sdp/socket/meet.h"

#include <new>

#include "os/memory_meter.h"
#include "os/side_stack.h"
#include "sdp/meeting/shm_meeting.h"
#include "sdp/runtime/code_survey.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"
#include "sdp/runtime/unseen_rings.h"
#include "sdp/socket/lock_step.h"

namespace sdp::meet {
namespace {

using Answer = Experience::Answer;
using Kind = Meeting::Outcome::Kind;

// A peer with the library nearly always comes within this many steps. After them the connection is
// shown as having no peer, and is looked at only now and then, so that a plain peer costs nothing.
constexpr std::uint32_t eager_steps = 64;
constexpr std::uint64_t calls_per_lazy_step = 32;
constexpr std::size_t survey_before_rdma = 16 << 20;

void show_setback(Connection& connection, Grounds reason) {
    // That the peer has not come back says less than why it left.
    if (reason != Reason::no_peer || connection.account.record().was_offloaded == 0)
        connection.show_reason(reason);
}

void end(Connection& connection, Meeting::Outcome outcome) {
    const Reason silence = connection.meeting ? connection.meeting->silence() : Reason::no_peer;
    connection.meeting.reset();
    connection.schedule.pause();
    if (outcome.kind == Kind::met) {
        connection.schedule.tell_answer(outcome.path->was_kept ? Answer::in_kept_segment
                                                               : Answer::in_new_segment);
        connection.blocking = tcp::blocking(connection.fd());
        connection.error.expect_reset(false);
        // On RDMA a reader must know too, and its meeting has waited for files already.
        if (outcome.path->kind == FabricKind::verbs) code_survey::read_on(survey_before_rdma);
        connection.offload.reset(new (std::nothrow) Offload{connection, std::move(outcome.path)});
        lock_step::admit(connection);
        if (connection.offload) return connection.offload->step(stream::event::News{});
        outcome = {Kind::failed, Reason::no_resources};
    }
    if (outcome.reason == Reason::no_peer || outcome.reason == silence)
        connection.schedule.tell_answer(Answer::none, outcome.reason);
    drop(connection);
    // Logged also if the record has said so for a while, in anticipation.
    Reason& shown = connection.account.record().reason;
    if (connection.schedule.first_attempt() && shown == Reason::no_peer) shown = Reason::meeting;
    if (outcome.kind == Kind::hopeless) connection.schedule.give_up();
    retry_later(connection, outcome.reason);
}

void open(Connection& connection) {
    const tcp::State state = tcp::state(connection.fd());
    if (state == tcp::State::connecting) return;
    const std::optional<tcp::FourTuple> ends = tcp::four_tuple(connection.fd());
    if (state != tcp::State::established || !ends)
        return end(connection, {Kind::hopeless, Reason::peer_left});
    if (const Trigger option = tcp::kernel_only_option(connection.fd()); option != Trigger::none)
        return connection.mark_pinned(option);
    if (unseen_rings::were_found()) return connection.mark_pinned(Trigger::unseen_ring);
    if (!os::buffer_memory.has_room_for_connection())
        return end(connection, {Kind::failed, Reason::max_memory});
    Reason reason = Reason::none;
    connection.meeting = begin_meeting(connection, *ends, connection.syn, reason);
    if (!connection.meeting)
        return end(connection,
                   {reason == Reason::no_resources ? Kind::failed : Kind::hopeless, reason});
    if (connection.account.record().reason == Reason::not_busy)
        connection.show_reason(Reason::meeting);
}

bool is_awaited(Connection& connection) {
    const std::optional<tcp::FourTuple> ends = tcp::four_tuple(connection.fd());
    if (!ends) return false;
    // Nothing shows another host's meeting, so a client can only guess as its server does.
    bool guesses = connection.schedule.basis() == Experience::Basis::too_little;
    if (connection.settings().fabric == config::Fabric::verbs || !ends->is_plainly_local())
        return guesses;
    if (shm_meeting_has_begun(*ends, connection.accepted())) return true;
    if (guesses) os::on_side_stack([&] { guesses = is_diverted(connection.fd(), *ends); });
    return guesses;
}

void take_step(Connection& connection, bool idle, bool lazy) {
    if (!connection.meeting) open(connection);
    if (!connection.meeting) return;

    Meeting& meeting = *connection.meeting;
    const Instant now = os::now();
    Reason& shown = connection.account.record().reason;
    if (!idle && ++meeting.steps == eager_steps && shown == Reason::meeting)
        shown = Reason::no_peer;
    if (!idle) meeting.last_call = now;
    const bool overdue = now - meeting.began >= meeting_deadline &&
                         (lazy || now - meeting.last_call >= meeting_deadline);
    Meeting::Outcome outcome = meeting.step(connection, idle, overdue);
    if (outcome.kind != Kind::pending) return end(connection, std::move(outcome));
    if (outcome.reason != Reason::meeting) show_setback(connection, outcome.reason);
    // A connection that falls silent makes no call that could end its meeting.
    if (meeting.on_host() && now >= meeting.timer) {
        meeting.timer = runtime::coarsely(meeting.last_call + meeting_deadline);
        the_runtime->call_at(meeting.timer, connection.cookie());
    }
}

}  // namespace

void step(Connection& connection, bool idle) {
    if (connection.schedule.over()) return never_again(connection);
    const bool lazy = connection.meeting && connection.meeting->steps >= eager_steps;
    if (!idle) connection.schedule.step_after(lazy ? calls_per_lazy_step : 1);
    // Between hosts, the news that has come would not be told again.
    if (process::leaving() && idle && connection.meeting && connection.meeting->by_rdma())
        the_runtime->call_at(os::now() + std::chrono::milliseconds{5}, connection.cookie());
    if (process::leaving() || in_signal_handler()) return;
    if (connection.schedule.only_follows()) {
        if (!is_awaited(connection)) return connection.schedule.look_later();
        connection.schedule.join();
    }
    os::on_side_stack([&] { take_step(connection, idle, lazy); });
}

// A meeting that has been answered holds the claim, which relatives would wait for in vain.
void drop(Connection& connection) {
    if (connection.meeting)
        connection.schedule.tell_answer(Answer::none, connection.meeting->silence());
    connection.meeting.reset();
    if (!connection.offload) connection.share.give_up_claim();
}

void never_again(Connection& connection) {
    drop(connection);
    connection.schedule.end();
}

void retry_later(Connection& connection, Grounds reason) {
    show_setback(connection, reason);
    connection.schedule.retry_later();
}

}  // namespace sdp::meet
