// Swapping a registration between the kernel and the library, and level, edge and one-shot reports.
#include "sdp/polling/interest.h"

#include <bit>

#include "sdp/kernel/epoll_info.h"
#include "sdp/polling/epoll_roster.h"
#include "sdp/runtime/runtime.h"

namespace sdp {
namespace {

constexpr std::uint32_t token_events = EPOLLIN | EPOLLPRI | EPOLLRDHUP | EPOLLET;
constexpr std::uint32_t failures = EPOLLERR | EPOLLHUP;
constexpr std::uint32_t readable = EPOLLIN | EPOLLRDNORM;
constexpr std::uint32_t writable = EPOLLOUT | EPOLLWRNORM;
constexpr std::uint32_t poll_bits = 0xFFFF;
// Looking at an idle socket this often costs about as much as the ring that would wake it.
constexpr std::uint32_t idle_waits_until_cold = 128;
constexpr std::uint32_t hindrances_before_asking = 64;

}  // namespace

Interest* find_interest(const Connection& connection, const EpollRoster& roster, int fd) {
    Interest* found = nullptr;
    each_interest_of(connection, [&](Interest& interest) {
        if (&interest.roster() == &roster && interest.fd() == fd) found = &interest;
    });
    return found;
}

Interest::Interest(EpollRoster& roster, Connection& connection, int fd)
    : roster_{roster}, connection_{connection}, fd_{fd}, owner_{process::id()} {
    connection.watchers.add(*this);
    // It keeps the relatives from offloading.
    connection.share.relatives.add_watchers(1);
    ++roster.interests;
}

void Interest::destroy() {
    connection_.watchers.remove(*this);
    --roster_.interests;
    if (!foreign()) {
        cease_to_be_token();
        connection_.share.relatives.add_watchers(-1);
    }
    dead_ = true;
    if (!queued_ || foreign()) delete this;
}

void Interest::withdraw() {
    tell_kernel(roster_.fd(), EPOLL_CTL_DEL, 0, 0);
    destroy();
}

long Interest::tell_kernel(int epoll_fd, int operation, std::uint32_t events,
                           std::uint64_t data) const {
    epoll_event event{};
    event.events = events;
    event.data.u64 = data;
    // The kernel lets no such registration be changed.
    if (operation == EPOLL_CTL_MOD &&
        ((events | (is_token_ ? 0 : events_)) & EPOLLEXCLUSIVE) != 0) {
        os::sys(SYS_epoll_ctl, epoll_fd, EPOLL_CTL_DEL, fd_, nullptr);
        operation = EPOLL_CTL_ADD;
    }
    return os::sys(SYS_epoll_ctl, epoll_fd, operation, fd_, &event);
}

long Interest::become_token(int epoll_fd, int operation) {
    if (!roster_.open_bell(connection_)) return -ENOMEM;
    // Counted first, so that a thread which is entering the kernel's wait sees this or is rung.
    ++roster_.tokens;
    const long error =
        tell_kernel(epoll_fd, operation, token_events, token_for(connection_.cookie()));
    is_token_ = true;
    reported_ = {};  // each offload counts from 0
    hears_tcp_room_ = false;
    if (error != 0) cease_to_be_token();
    return error;
}

// TCP nearly always has room, and a token that said so would make the set look ready from outside.
void Interest::follow_tcp_room() {
    const bool wanted = (kernel_events_of(connection_, events_) & writable) != 0;
    if (!is_token_ || std::exchange(hears_tcp_room_, wanted) == wanted) return;
    tell_kernel(roster_.fd(), EPOLL_CTL_MOD, wanted ? token_events | EPOLLOUT : token_events,
                token_for(connection_.cookie()));
}

void Interest::cease_to_be_token() {
    if (std::exchange(is_token_, false)) --roster_.tokens;
    armed = fabric::nobody;
}

void Interest::take(const epoll_event& event) {
    events_ = event.events;
    data_ = event.data.u64;
    deleted_ = spent_ = false;
    hindrances_ = 0;
    // Asking the kernel for room raises an edge there too, which is now reported along with ours.
    follow_tcp_room();
    edge_ = true;
    notify();
}

bool Interest::breaks_exclusive_rules(bool adding, std::uint32_t events) const {
    constexpr std::uint32_t allowed =
        EPOLLEXCLUSIVE | EPOLLIN | EPOLLOUT | failures | EPOLLWAKEUP | EPOLLET;
    if (adding) return (events & EPOLLEXCLUSIVE) != 0 && (events & ~allowed) != 0;
    return ((events | (deleted_ ? 0 : events_)) & EPOLLEXCLUSIVE) != 0;
}

long Interest::control(int epoll_fd, int operation, const epoll_event* event) {
    const bool adding = operation == EPOLL_CTL_ADD;
    long error = 0;
    // Otherwise the kernel judges, whose registration a ring may have changed unseen.
    const bool is_ours = is_token_ || connection_.managed();
    if (is_ours && operation != EPOLL_CTL_DEL && breaks_exclusive_rules(adding, event->events)) {
        error = -EINVAL;
    } else if (is_token_) {
        if (adding != deleted_) return adding ? -EEXIST : -ENOENT;
    } else if (operation != EPOLL_CTL_DEL && connection_.managed() &&
               roster_.open_bell(connection_)) {
        error = become_token(epoll_fd, operation);
    } else {
        error = os::sys(SYS_epoll_ctl, epoll_fd, operation, fd_, event);
    }
    if (error == 0 && operation != EPOLL_CTL_DEL) take(*event);
    if (error == 0 && operation == EPOLL_CTL_DEL) {
        deleted_ = true;
        armed = fabric::nobody;
    }
    if (deleted_ && !is_token_) destroy();
    return error;
}

bool Interest::leave_kernel() {
    if (is_token_ || foreign()) return true;
    // Only the kernel knows whether a one-shot has fired. Asking is slow, and needless if the
    // application is about to arm it again. One that we gave back as spent looks armed there.
    if ((events_ & EPOLLONESHOT) != 0 && !spent_) {
        if (++hindrances_ < hindrances_before_asking || !std::has_single_bit(hindrances_) ||
            !is_spent_in_kernel(roster_.fd(), fd_)) {
            return false;
        }
        spent_ = true;
    }
    if (const long error = become_token(roster_.fd(), EPOLL_CTL_MOD)) {
        // The stream is in the middle of a step, so the runtime hands it back.
        if (error == -ENOMEM && connection_.pinned == Reason::none) {
            connection_.mark_pinned(Reason::no_resources);
            os::Bell::ring(the_runtime->bell(), connection_.cookie());
        }
        return false;
    }
    edge_ = true;
    notify();
    return true;
}

void Interest::return_to_kernel() {
    if (!is_token_ || foreign()) return;
    if (deleted_) return withdraw();
    // The kernel has no way to register as spent: it would still report a hang-up once. So that
    // report goes to the token.
    tell_kernel(roster_.fd(), EPOLL_CTL_MOD, spent_ ? EPOLLONESHOT : events_,
                spent_ ? token_for(connection_.cookie()) : data_);
    cease_to_be_token();
}

void Interest::notify() {
    if (!is_token_ || foreign()) return;
    armed = fabric::nobody;
    fresh_ = true;
    if (!std::exchange(queued_, true)) roster_.enqueue(*this);
}

void Interest::on_kernel_events(std::uint32_t events) {
    // Room on TCP says nothing while the bytes go another way.
    if ((events & (kernel_events_of(connection_, events_) | failures)) != 0) edge_ = true;
    notify();
}

void Interest::rouse() {
    if (queued_ || foreign()) return;
    connection_.watchers.disarm(*this);
    notify();
}

void Interest::on_lost_rings() {
    if (is_token_ && !queued_ && !foreign() && connection_.watchers.was_rung(*this)) notify();
}

std::uint32_t Interest::pending(Readiness& now) {
    now = readiness_of(connection_, events_ & poll_bits);
    if ((events_ & EPOLLET) == 0 || edge_ || now.epoch != reported_.epoch) return now.events;
    const bool arrived = (now.events & readable) != 0 && now.arrivals != reported_.arrivals;
    const bool drained = (now.events & writable) != 0 && now.refusals != reported_.refusals;
    return arrived || drained ? now.events : 0;
}

Interest::Verdict Interest::leave_hot_list() {
    const Verdict verdict{.report = std::nullopt, .back_in_kernel = !dead_ && !is_token_};
    queued_ = false;
    if (dead_) delete this;
    return verdict;
}

Interest::Verdict Interest::examine(std::uint32_t wait, bool arm_if_idle, bool consume,
                                    std::uint64_t dozers) {
    if (is_token_ && !connection_.managed()) return_to_kernel();
    if (!is_token_ || deleted_ || spent_) return leave_hot_list();
    if (std::exchange(fresh_, false)) last_active_ = wait;
    Readiness now;
    std::uint32_t events = pending(now);
    const bool cooling =
        events == 0 && is_token_ && (arm_if_idle || wait - last_active_ > idle_waits_until_cold);
    if (cooling) {
        batch = std::exchange(lively_, false) ? dozers : 0;
        bell = roster_.bell_for(connection_.cookie());
        arm(connection_, *this, events_);
        if (auto* line = line_of(connection_)) roster_.line = line;
        events = pending(now);
        follow_tcp_room();
    }
    if (!is_token_) return leave_hot_list();
    if (events == 0) {
        // An edge counts only if there is something to report when it is looked at.
        edge_ = false;
        reported_.epoch = now.epoch;
        if (!cooling || armed == fabric::nobody) return {.report = std::nullopt, .stays_hot = true};
        queued_ = false;
        return {.report = std::nullopt, .dozes = batch != 0};
    }
    if (cooling) connection_.watchers.disarm(*this);
    armed = fabric::nobody;
    last_active_ = wait;
    lively_ = true;
    if (consume) {
        edge_ = false;
        // A report of one direction must not use up the other's edge.
        if ((events & readable) == 0) now.arrivals = reported_.arrivals;
        if ((events & writable) == 0) now.refusals = reported_.refusals;
        reported_ = now;
        spent_ = (events_ & EPOLLONESHOT) != 0;
    }
    epoll_event report{};
    report.events = events;
    report.data.u64 = data_;
    return {.report = report, .stays_hot = true};
}

}  // namespace sdp
