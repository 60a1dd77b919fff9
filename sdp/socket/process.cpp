// Visiting the connections on the process's behalf.
#include "sdp/socket/process.h"

#include <climits>

#include "os/mapping.h"
#include "os/side_stack.h"
#include "sdp/events/sleep.h"
#include "sdp/meeting/kept_segments.h"
#include "sdp/meeting/verbs_service.h"
#include "sdp/runtime/code_survey.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"
#include "sdp/runtime/unseen_rings.h"
#include "sdp/socket/hand_back.h"
#include "sdp/socket/lock_step.h"
#include "sdp/socket/meet.h"
#include "sdp/socket/pool.h"

namespace sdp::process {
namespace {

namespace event = stream::event;

// The peer, a relative or the fabric has rung.
void on_ring(Connection& connection) {
    if (connection.meeting) meet::step(connection, true);
    Offload* offload = connection.offload.get();
    if (offload == nullptr) return;
    if (connection.pinned != Reason::none || connection.share.wanted()) {
        offload->counters.blame(Reason::forked);
        hand_back::begin(connection, stream::Cause::moving);
        offload->step(event::Deadline{os::now() + hand_back_deadline});
    }
    offload->tend_path();
    offload->step(event::News{});
    connection.watchers.wake(fabric::both_sides);
}

void on_timer(Connection& connection) {
    if (connection.meeting) meet::step(connection, true);
    if (!connection.offload) return;
    connection.offload->tend_path();
    connection.offload->on_timer();
    // Tending may have taken in what a sleeper was waiting for.
    connection.watchers.pass_on_news();
}

void on_socket_events(std::uint32_t cookie, std::uint32_t events) {
    pool::visit(cookie, [events](Connection& connection) {
        if (connection.offload) connection.offload->step(event::SocketEvents{events});
    });
}

void on_death(pid_t pid) {
    pool::visit_all([pid](Connection& connection) {
        Offload* offload = connection.offload.get();
        if (offload != nullptr && offload->path->leads_to(pid) && !offload->path->peer_is_alive())
            offload->step(event::PeerDied{});
    });
    kept_segments::drop_those_with(pid);
}

bool uses_rdma(const Connection& connection) {
    return connection.offload ? connection.offload->path->kind == FabricKind::verbs
                              : connection.meeting && connection.meeting->by_rdma();
}

// False if there was none.
bool put_meetings_off() {
    bool any = false;
    pool::visit_all([&any](Connection& connection) {
        if (!connection.meeting) return;
        meet::drop(connection);
        meet::retry_later(connection, Reason::no_resources);
        any = true;
    });
    return any;
}

void retire(Grounds reason) {
    pin_all_for_good(reason);
    the_runtime->stop();
    verbs_service::wind_up();
    kept_segments::drop_all();
}

template <class Chosen>
void hand_back_if_threadless(Chosen chosen) {
    if (!the_runtime->threadless()) return;
    const Instant began = os::now();
    pool::visit_all([&](Connection& connection) {
        if (!connection.offload || !chosen(connection)) return;
        connection.offload->counters.blame(Reason::no_resources);
        hand_back::begin(connection, stream::Cause::moving);
    });
    pool::visit_all([&](Connection& connection) {
        if (chosen(connection)) hand_back::await(connection, began, hand_back_deadline, false);
    });
}

void renew_thread() {
    if (the_runtime->threadless()) return;
    if (in_signal_handler()) return retire(Reason::confined);
    os::on_side_stack([] { the_runtime->renew_thread(); });
    if (the_runtime->threadless() && verbs_service::in_use()) return retire(Reason::confined);
    verbs_service::renew_crew();
    // Children may count on an answer.
    hand_back_if_threadless([](const Connection& each) { return each.share.has_forked(); });
}

// It does not wait, since the runtime may be its caller.
void on_ring_search() {
    const auto any_offloaded = [] {
        bool any = false;
        pool::visit_all([&any](Connection& each) { any = any || each.offload || each.meeting; });
        return any;
    };
    if (!unseen_rings::search(any_offloaded)) {
        // For a process that sends too little to get on with its survey.
        code_survey::read_on(2 << 20);
        if (code_survey::found_ring_code()) pool::visit_all(lock_step::admit);
        return;
    }
    refuse(Trigger::unseen_ring);
    pool::visit_all([](Connection& connection) {
        // The ring may be reading already, and would take a mark for bytes of the stream.
        if (connection.managed() &&
            connection.offload->stream.endpoint().sink().first_byte_for_mark()) {
            connection.mark_pinned(Trigger::unseen_ring);
            connection.offload->step(event::Reset{Reason::unsupported_call});
        }
        hand_back::begin_pin(connection, Trigger::unseen_ring);
        on_ring(connection);
    });
}

void on_any_timer(std::uint32_t cookie) {
    if (cookie == kept_segments::cookie) return kept_segments::on_timer();
    if (cookie == unseen_rings::cookie) return on_ring_search();
    pool::visit(cookie, on_timer);
}

}  // namespace

void serve_connections() {
    runtime::client = {.on_ring = [](std::uint32_t cookie) { pool::visit(cookie, on_ring); },
                       .on_lost_rings = [] { pool::visit_all(on_ring); },
                       .on_timer = on_any_timer,
                       .on_socket_events = on_socket_events,
                       .on_death = on_death};
}

void pin_all(Grounds reason) {
    hand_back::pin_together(reason, os::now(), [](auto action) { pool::visit_all(action); });
}

void pin_all_for_good(Grounds reason) {
    refuse(reason);
    pin_all(reason);
}

void before_namespace_change(Trigger call) {
    // Bells belong to a network namespace, so only a process that has none yet can start afresh.
    the_runtime->running() ? retire(call) : pin_all(call);
}

void before_seccomp_filter() {
    retire(Trigger::seccomp);
    note_filter();
    code_survey::await_end();
    // Keeping a mapping unlocked takes calls that the filter may not allow.
    os::new_memory_is_locked = false;
}

void before_landlock_scope() { retire(Trigger::landlock); }

void before_credentials_change(bool on_every_thread) {
    if (filtered()) return;
    kept_segments::drop_all();
    if (verbs_service::before_credentials_change()) {
        hand_back::pin_together(Reason::confined, os::now(), [](auto action) {
            pool::visit_all([&](Connection& connection) {
                if (uses_rdma(connection)) action(connection);
            });
        });
    }
    // libc aborts unless the change has the same result on each thread.
    if (on_every_thread && the_runtime->running() && !the_runtime->thread_descends_from_caller() &&
        !in_signal_handler()) {
        renew_thread();
    }
}

void after_privileges_change() {
    if (the_runtime->running()) renew_thread();
}

void begin_to_leave(bool exiting) {
    count_leaver(1);
    pool::visit_all([exiting](Connection& connection) {
        if (exiting) connection.tell_life();
        meet::drop(connection);
        // An exec may fail, and then the stream goes on.
        hand_back::begin(connection, exiting ? stream::Cause::closing : stream::Cause::moving);
        if (exiting) connection.share.leave();
    });
}

void leave(bool exiting, Instant began) {
    if (!the_runtime->running()) return;
    pool::visit_all([=](Connection& connection) {
        hand_back::await(connection, began, hand_back_deadline,
                         exiting && !connection.share.shared());
        if (exiting) connection.share.lease.leave();
    });
}

void before_fork_without_thread() {
    hand_back_if_threadless([](const Connection& /*any*/) { return true; });
}

void hold_meetings() {
    count_leaver(1);
    // A step that is under way has its connection's lock.
    pool::visit_all([](Connection& /*connection*/) {});
}

void spare_address_space(bool all) {
    if (!the_runtime->running()) return;
    // They hold the segments that they have offered.
    if (all || the_runtime->budgets.segments_left() < 0) put_meetings_off();
    kept_segments::drop_all();
    long excess = all ? LONG_MAX : -the_runtime->budgets.segments_left();
    if (excess <= 0) return;
    const Instant began = os::now();
    pool::visit_all([&excess](Connection& connection) {
        Offload* offload = connection.offload.get();
        // What a dead peer has left can be read only where it lies.
        if (offload == nullptr || offload->path->kind != FabricKind::shm ||
            offload->stream.tcp_ended() || excess-- <= 0) {
            return;
        }
        offload->counters.blame(Reason::no_resources);
        hand_back::begin(connection, stream::Cause::moving);
    });
    pool::visit_all([=](Connection& connection) {
        if (connection.offload &&
            connection.offload->counters.why_it_ended() == Reason::no_resources)
            hand_back::await(connection, began, hand_back_deadline, false);
    });
    kept_segments::drop_all();
}

void stay() { count_leaver(-1); }

bool spare_descriptors() {
    const bool bells = BorrowedBell::close_spares();
    const bool meetings = put_meetings_off();
    return kept_segments::drop_all() || meetings || bells;
}

}  // namespace sdp::process
