// Asking whether a socket is ready, by every call that tells, and changing its epoll sets.
#include <sys/select.h>

#include "test/socket/scenarios/differential/steps.h"

namespace differential {
namespace {

timespec as_timespec(int ms) { return {ms / 1000, ms % 1000 * 1'000'000L}; }

long by_poll(Side& side, int timeout_ms, const sigset_t* /*mask*/) {
    pollfd entry{side.end.fd, POLLIN, 0};
    return ::poll(&entry, 1, timeout_ms) < 0 ? -1 : entry.revents;
}

long by_ppoll(Side& side, int timeout_ms, const sigset_t* mask) {
    pollfd entry{side.end.fd, POLLIN | POLLRDHUP, 0};
    const timespec limit = as_timespec(timeout_ms);
    return ::ppoll(&entry, 1, &limit, mask) < 0 ? -1 : entry.revents;
}

fd_set only(int fd) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    return set;
}

long by_select(Side& side, int timeout_ms, const sigset_t* /*mask*/) {
    fd_set readable = only(side.end.fd);
    timeval limit{timeout_ms / 1000, timeout_ms % 1000 * 1000L};
    return ::select(side.end.fd + 1, &readable, nullptr, nullptr, &limit);
}

long by_pselect(Side& side, int timeout_ms, const sigset_t* mask) {
    fd_set readable = only(side.end.fd);
    const timespec limit = as_timespec(timeout_ms);
    return ::pselect(side.end.fd + 1, &readable, nullptr, nullptr, &limit, mask);
}

long by_epoll_wait(Side& side, int timeout_ms, const sigset_t* /*mask*/) {
    epoll_event event{};
    return ::epoll_wait(side.set(Set::input), &event, 1, timeout_ms) < 0 ? -1L : event.events;
}

long by_epoll_pwait(Side& side, int timeout_ms, const sigset_t* mask) {
    std::array<epoll_event, 4> events{};
    const int count = ::epoll_pwait(side.set(Set::input), events.data(), 4, timeout_ms, mask);
    CHECK(count <= 1);
    return count < 0 ? -1L : events[0].events;
}

long by_epoll_pwait2(Side& side, int timeout_ms, const sigset_t* mask) {
    epoll_event event{};
    const timespec limit = as_timespec(timeout_ms);
    return ::epoll_pwait2(side.set(Set::input), &event, 1, &limit, mask) < 0 ? -1L : event.events;
}

long by_edge(Side& side, int timeout_ms, const sigset_t* /*mask*/) {
    epoll_event event{};
    return ::epoll_wait(side.set(Set::edge), &event, 1, timeout_ms) < 0 ? -1L : event.events;
}

// A set may look ready from outside with no event in it, but never the other way round.
template <class Outside>
long from_outside(Side& side, Outside outside) {
    for (int in_vain = 0; in_vain < 1000; ++in_vain) {
        if (const int ready = outside(); ready <= 0) return ready;
        if (const long events = by_epoll_wait(side, 0, nullptr)) return events;
    }
    fail("a set keeps looking ready, with no event in it");
}

long by_outer_set(Side& side, int timeout_ms, const sigset_t* mask) {
    return from_outside(side, [&] {
        epoll_event event{};
        return ::epoll_pwait(side.set(Set::outer), &event, 1, timeout_ms, mask);
    });
}

long by_polling_a_set(Side& side, int timeout_ms, const sigset_t* mask) {
    return from_outside(side, [&] {
        pollfd entry{side.set(Set::input), POLLIN, 0};
        const timespec limit = as_timespec(timeout_ms);
        return ::ppoll(&entry, 1, &limit, mask);
    });
}

constexpr std::array waits{
    Wait{"poll", std::nullopt, false, by_poll},
    Wait{"ppoll", std::nullopt, true, by_ppoll},
    Wait{"select", std::nullopt, false, by_select},
    Wait{"pselect", std::nullopt, true, by_pselect},
    Wait{"epoll_wait", Set::input, false, by_epoll_wait},
    Wait{"epoll_pwait", Set::input, true, by_epoll_pwait},
    Wait{"epoll_pwait2", Set::input, true, by_epoll_pwait2},
    Wait{"outer set", Set::outer, true, by_outer_set},
    Wait{"ppoll on a set", Set::input, true, by_polling_a_set},
};

int control(Side& side, int operation, unsigned events) {
    epoll_event event{.events = events, .data = {}};
    return ::epoll_ctl(side.set(Set::level), operation, side.end.fd, &event);
}

long level_events(Side& side) {
    epoll_event event{};
    return ::epoll_wait(side.set(Set::level), &event, 1, 0) < 0 ? -1L : event.events;
}

// Reports once, if the socket is ready at all, and then not again.
void one_shot(Run& run, Side& side) {
    constexpr unsigned all = EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP;
    run.show(side, "arm", [&] { return control(side, EPOLL_CTL_MOD, EPOLLIN | EPOLLONESHOT); });
    run.show(side, "first", [&] { return level_events(side); });
    if (run.one_in(2)) send_some(run, run.peer_of(side));
    run.show(side, "second", [&] { return level_events(side); });
    run.show(side, "add again", [&] { return control(side, EPOLL_CTL_ADD, all); });
    run.show(side, "delete", [&] { return control(side, EPOLL_CTL_DEL, 0); });
    run.show(side, "deleted", [&] { return level_events(side); });
    run.show(side, "modify", [&] { return control(side, EPOLL_CTL_MOD, all); });
    run.show(side, "add", [&] { return control(side, EPOLL_CTL_ADD, all); });
}

void move_to_a_copy(int& fd) {
    CHECK(::close(std::exchange(fd, ::fcntl(fd, F_DUPFD_CLOEXEC, 3))) == 0);
}

}  // namespace

const Wait& some_wait(Run& run, Side& side) {
    // The last two change how a set works from then on, so fewer runs have them.
    const Wait& wait = waits[run.random.below(waits.size() - (run.one_in(3) ? 0 : 2))];
    if (wait.set) run.act(side, [&] { side.set(*wait.set); });
    return wait;
}

const Wait& edge_wait(Run& run, Side& side) {
    static constexpr Wait wait{"edge wait", Set::edge, false, by_edge};
    run.act(side, [&] { side.set(Set::edge); });
    return wait;
}

void ask_readiness(Run& run, Side& side) {
    const int fd = side.end.fd;
    switch (run.random.below(8)) {
        case 0:
            run.show(side, "all of poll", [&] { return ready_now(fd); });
            break;
        case 1:
            run.show(side, "all of select", [&] {
                std::array sets{only(fd), only(fd), only(fd)};
                timeval at_once{};
                return ::select(fd + 1, sets.data(), &sets[1], &sets[2], &at_once);
            });
            break;
        case 2:
            run.show(side, "all of epoll", [&] { return level_events(side); });
            break;
        case 3:
            show_somewhere(run, side, "FIONREAD", [&] {
                int count = 0;
                return ::ioctl(fd, FIONREAD, &count) < 0 ? -1 : count;
            });
            run.show(side, "SO_ERROR", [&] { return get_option(fd, SOL_SOCKET, SO_ERROR); });
            break;
        default:
            const Wait& wait = some_wait(run, side);
            show_somewhere(run, side, wait.name, [&] { return wait.call(side, 0, nullptr); });
    }
}

void wait_with_a_signal_pending(Run& run, Side& side) {
    const Wait& wait = some_wait(run, side);
    const int number = run.one_in(2) ? interrupting_signal : restarting_signal;
    const int timeout_ms = run.one_in(2) ? 0 : patience_ms;
    if (!wait.takes_mask) return;
    run.show(side, wait.name, [&] {
        sigset_t blocked;
        sigset_t before;
        sigemptyset(&blocked);
        sigaddset(&blocked, number);
        ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
        ::raise(number);
        const int handled = signals_handled();
        const long result = wait.call(side, timeout_ms, &before);
        const int error = errno;
        const int in_the_call = signals_handled() - handled;
        ::pthread_sigmask(SIG_SETMASK, &before, &blocked);
        note("handled %d in the call, %d in all; blocked again: %d", in_the_call,
             signals_handled() - handled, sigismember(&blocked, number));
        errno = error;
        return result;
    });
}

void change_sets(Run& run, Side& side) {
    const std::size_t which = run.random.below(side.sets.size());
    switch (run.random.below(5)) {
        case 0:
            return one_shot(run, side);
        case 1:
            return run.act(side, [&] { side.close_sets(); });
        case 2:
            return run.act(side, [&] {
                side.set(static_cast<Set>(which));
                move_to_a_copy(side.sets[which]);
            });
        default:
            return run.act(side, [&] { side.set(Set::edge); });
    }
}

void renumber(Run& run, Side& side) {
    run.act(side, [&] {
        side.close_sets();
        move_to_a_copy(side.end.fd);
    });
}

}  // namespace differential
