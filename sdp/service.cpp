// The service thread: a plain epoll loop.
#include "sdp/service.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include <csignal>
#include <new>
#include <string_view>
#include <vector>

#include "os/bell.h"
#include "os/cpu_quota.h"
#include "os/forever.h"
#include "os/small_file.h"
#include "sdp/pool.h"
#include "sdp/thread_state.h"

namespace sdp::service {
namespace {

using os::sys;

constexpr Duration tick_period = std::chrono::milliseconds{250};
constexpr std::size_t stack_size = 512 << 10;

// An event's data: its kind in the top byte, and below it a cookie, a pid or a function's address.
enum class Kind : std::uint8_t { bell, socket, process, handler };
constexpr unsigned kind_shift = 56;

struct State {
    os::Lock lock;
    os::OwnFd epoll;
    os::Bell bell;
    pthread_t thread{};
    std::atomic<bool> running{false};
    std::atomic<bool> stopping{false};
    std::atomic<bool> orphaned{false};
    std::atomic<int> thread_id{0};
    std::vector<std::uint32_t> ticks;
};
constinit os::Forever<State> state;

bool control(int operation, int fd, std::uint32_t events, Kind kind, std::uint64_t value) {
    epoll_event event{};
    event.events = events;
    event.data.u64 = static_cast<std::uint64_t>(kind) << kind_shift | value;
    return sys(SYS_epoll_ctl, state->epoll.get(), operation, fd, &event) == 0;
}

void wake() { os::Bell::ring(state->bell.id(), os::Bell::no_cookie); }

void dispatch(const epoll_event& event) {
    const std::uint64_t value = event.data.u64 & ((std::uint64_t{1} << kind_shift) - 1);
    const std::uint32_t events = event.events;
    switch (static_cast<Kind>(event.data.u64 >> kind_shift)) {
        case Kind::bell:
            if (!state->bell.drain(attend))
                pool::visit_all([](Connection& each) { each.attend(); });
            break;
        case Kind::socket:
            pool::visit(static_cast<std::uint32_t>(value),
                        [events](Connection& connection) { connection.on_tcp_event(events); });
            break;
        case Kind::process:
            pool::visit_all(
                [value](Connection& each) { each.on_death(static_cast<pid_t>(value)); });
            break;
        case Kind::handler:
            reinterpret_cast<void (*)()>(value)();  // NOLINT(performance-no-int-to-ptr)
            break;
    }
}

void run_ticks() {
    std::vector<std::uint32_t> due;
    {
        const std::lock_guard hold{state->lock};
        due.swap(state->ticks);
    }
    for (const std::uint32_t cookie : due) {
        pool::visit(cookie, [](Connection& connection) { connection.tick(); });
    }
}

bool ticks_wanted() {
    const std::lock_guard hold{state->lock};
    return !state->ticks.empty() || state->orphaned;
}

// A main thread that has left stays as a zombie, and is still counted.
bool only_we_are_left() {
    constexpr int fields_from_state_to_threads = 17;
    std::array<char, 1024> buffer{};
    std::string_view text = os::read_small_file("/proc/self/stat", buffer);
    text.remove_prefix(std::min(text.rfind(')') + 2, text.size()));
    if (!text.starts_with('Z')) return false;
    for (int i = 0; i < fields_from_state_to_threads; ++i) text.remove_prefix(text.find(' ') + 1);
    return text.starts_with("2 ");
}

void* run(void* /*unused*/) {
    this_thread.inside = true;
    state->thread_id = static_cast<int>(sys(SYS_gettid));
    sys(SYS_prctl, PR_SET_NAME, "libsdp");
    std::array<epoll_event, 64> events{};
    Instant next_tick = never;
    while (!state->stopping) {
        if (next_tick == never && ticks_wanted()) next_tick = os::now() + tick_period;
        const long timeout_ms =
            next_tick == never ? -1 : std::max((next_tick - os::now()).count() / 1'000'000 + 1, 0L);
        const long count = sys(SYS_epoll_pwait, state->epoll.get(), events.data(), events.size(),
                               timeout_ms, nullptr, 0);
        for (long i = 0; i < count; ++i) dispatch(events[static_cast<std::size_t>(i)]);
        if (next_tick == never || os::now() < next_tick) continue;
        next_tick = never;
        run_ticks();
        // libc ends the process when its last thread returns.
        if (state->orphaned && only_we_are_left()) break;
    }
    this_thread.inside = false;
    return nullptr;
}

bool create_thread() {
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int saved_errno = errno;
    int error = pthread_create(&state->thread, &attributes, run, nullptr);
    // The program's thread-local variables come out of the stack, and may need more.
    if (error == EINVAL) error = pthread_create(&state->thread, nullptr, run, nullptr);
    errno = saved_errno;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_attr_destroy(&attributes);
    return error == 0;
}

}  // namespace

bool start() {
    if (state->running) return !state->stopping;
    const std::lock_guard hold{state->lock};
    if (state->running || state->stopping) return !state->stopping;
    os::cpu_quota->find();
    if (state->bell.open() && state->epoll.adopt(sys(SYS_epoll_create1, EPOLL_CLOEXEC)) &&
        control(EPOLL_CTL_ADD, state->bell.fd(), EPOLLIN, Kind::bell, 0) && create_thread()) {
        state->running = true;
        return true;
    }
    state->epoll.close();
    state->bell.close();
    return false;
}

void stop() {
    {
        const std::lock_guard hold{state->lock};
        if (state->stopping.exchange(true) || !state->running) return;
    }
    wake();
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_join(state->thread, nullptr);
    pthread_setcancelstate(cancel_state, nullptr);
    // A join returns a moment before the kernel stops counting the thread, and unshare counts.
    const Instant until = os::now() + std::chrono::seconds{1};
    while (sys(SYS_tgkill, own_pid(), state->thread_id.load(), 0) == 0 && os::now() < until) {
        sys(SYS_sched_yield);
    }
    state->running = false;
    state->epoll.close();
    state->bell.close();
}

void main_thread_left() {
    state->orphaned = true;
    if (state->running) wake();
}

bool is_this_thread() {
    return state->running && pthread_equal(state->thread, pthread_self()) != 0;
}

std::uint64_t bell() { return state->running ? state->bell.id() : 0; }

bool watch_socket(int fd, std::uint32_t cookie, std::uint32_t before, std::uint32_t events) {
    const int operation = events == 0 ? EPOLL_CTL_DEL : before == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    return before == events || control(operation, fd, events | EPOLLET, Kind::socket, cookie);
}

void watch_process(int pidfd, pid_t pid) {
    control(EPOLL_CTL_ADD, pidfd, EPOLLIN | EPOLLONESHOT, Kind::process,
            static_cast<std::uint64_t>(pid));
}

bool watch_descriptor(int fd, void (*handler)()) {
    return control(EPOLL_CTL_ADD, fd, EPOLLIN, Kind::handler,
                   reinterpret_cast<std::uintptr_t>(handler));
}

void attend(std::uint32_t cookie) {
    pool::visit(cookie, [](Connection& connection) { connection.attend(); });
}

bool request_tick(std::uint32_t cookie) try {
    const std::lock_guard hold{state->lock};
    state->ticks.push_back(cookie);
    if (state->ticks.size() == 1) wake();
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

void after_fork_in_child() {
    // Its descriptors are closed already, and its list may be half changed.
    new (&*state) State;
}

}  // namespace sdp::service
