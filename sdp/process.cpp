// Events in the life of the whole process.
#include "sdp/process.h"

#include "os/bell.h"
#include "sdp/board.h"
#include "sdp/limits.h"
#include "sdp/pool.h"
#include "sdp/service.h"
#include "sdp/shm_meeting.h"
#include "sdp/sleep.h"
#include "sdp/verbs_service.h"

namespace sdp::process {
namespace {

constinit const config::Config* configured = nullptr;
constinit std::atomic<Reason> refused{Reason::none};
constinit std::atomic<bool> has_filter{false};
constinit std::atomic<int> leavers{0};

}  // namespace

void configure(const config::Config& config) { configured = &config; }
const config::Config& configuration() { return *configured; }

Reason refusal() { return refused.load(std::memory_order_relaxed); }
bool filtered() { return has_filter.load(std::memory_order_relaxed); }
bool leaving() { return leavers.load(std::memory_order_relaxed) > 0; }

void pin_all(Reason reason) {
    // All begin first, so that their waits overlap.
    pool::visit_all([reason](Connection& connection) { connection.begin_pin(reason); });
    pool::visit_all([reason](Connection& connection) { connection.pin(reason); });
}

void pin_all_for_good(Reason reason) {
    Reason none = Reason::none;
    refused.compare_exchange_strong(none, reason);
    pin_all(reason);
}

void before_namespace_change() {
    // Bells belong to a network namespace, so only a process that has none yet can start afresh.
    if (service::bell() == 0) return pin_all(Reason::confined);
    pin_all_for_good(Reason::confined);
    service::stop();
}

void before_seccomp_filter() {
    pin_all_for_good(Reason::confined);
    service::stop();
    has_filter = true;
}

void before_credentials_change() {
    if (filtered() || !verbs_service::before_credentials_change()) return;
    pool::visit_all([](Connection& connection) {
        if (connection.uses_rdma()) connection.pin(Reason::confined);
    });
}

void leave(bool exiting) {
    ++leavers;
    pool::visit_all([exiting](Connection& connection) { connection.begin_leaving(exiting); });
    if (service::bell() == 0) return;
    const Instant until = os::now() + hand_back_deadline;
    pool::visit_all([=](Connection& connection) { connection.finish_leaving(until, exiting); });
}

void stay() { --leavers; }

bool spare_descriptors() {
    bool any = false;
    pool::visit_all([&any](Connection& connection) { any = connection.postpone_meeting() || any; });
    return any;
}

void before_fork() {
    pool::before_fork();
    verbs_service::before_fork();
    board_before_fork();
    os::OwnFd::before_fork();
}

void after_fork_in_parent() {
    os::OwnFd::after_fork_in_parent();
    board_after_fork_in_parent();
    verbs_service::after_fork_in_parent();
    pool::after_fork_in_parent();
}

void after_fork_in_child() {
    note_own_pid();
    leavers = 0;
    os::OwnFd::after_fork_in_child();
    os::Bell::after_fork_in_child();
    board_after_fork_in_child();
    BorrowedBell::after_fork_in_child();
    shm_meeting_after_fork_in_child();
    verbs_service::after_fork_in_child();
    service::after_fork_in_child();
    pool::after_fork_in_child();
}

}  // namespace sdp::process
