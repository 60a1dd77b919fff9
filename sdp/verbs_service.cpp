// Two descriptors for the service thread to watch: the hub's, and a timer.
#include "sdp/verbs_service.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include <new>
#include <optional>
#include <set>

#include "fabric/verbs/verbs_channel.h"
#include "os/forever.h"
#include "sdp/service.h"

namespace sdp::verbs_service {
namespace {

using fabric::verbs::Failure;
using fabric::verbs::Hub;
using fabric::verbs::VerbsChannel;

struct State {
    os::Lock lock;
    os::OwnFd timer;
    bool watches_hub = false;
    std::optional<std::set<std::pair<Instant, std::uint32_t>>> alarms;
    std::optional<std::set<decltype(tcp::Address::host)>> addresses;
    std::atomic<bool> barred{false};
};
constinit os::Forever<State> state;

void on_hub_events() {
    std::array<std::uint64_t, 32> cookies{};
    for (const std::uint64_t cookie : Hub::get().dispatch(cookies)) {
        service::attend(static_cast<std::uint32_t>(cookie));
    }
}

// Setting the timer also makes it unreadable again.
void set_timer() {
    itimerspec time{};
    if (!state->alarms->empty()) {
        time.it_value = os::to_timespec(state->alarms->begin()->first.time_since_epoch());
    }
    os::sys(SYS_timerfd_settime, state->timer.get(), TFD_TIMER_ABSTIME, &time, nullptr);
}

std::optional<std::uint32_t> take_due_alarm(Instant now) {
    const std::lock_guard hold{state->lock};
    if (state->alarms->empty() || state->alarms->begin()->first > now) {
        set_timer();
        return std::nullopt;
    }
    return state->alarms->extract(state->alarms->begin()).value().second;
}

void on_timer() {
    // An answer may have come while this process was stopped, and must be seen before its deadline.
    on_hub_events();
    const Instant now = os::now();
    while (const auto cookie = take_due_alarm(now)) service::attend(*cookie);
}

}  // namespace

Failure start() {
    const Failure failure = Hub::open();
    if (failure != Failure::none) return failure;
    if (!service::start()) return Failure::no_resources;
    const std::lock_guard hold{state->lock};
    if (!state->alarms) state->alarms.emplace();
    if (!state->addresses) state->addresses.emplace();
    if (!state->timer &&
        !(state->timer.adopt(os::sys(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC)) &&
          service::watch_descriptor(state->timer.get(), on_timer))) {
        state->timer.close();
        return Failure::no_resources;
    }
    if (!state->watches_hub) {
        state->watches_hub = service::watch_descriptor(Hub::get().fd(), on_hub_events);
    }
    return state->watches_hub ? Failure::none : Failure::no_resources;
}

bool is_new_address(const decltype(tcp::Address::host)& host) {
    const std::lock_guard hold{state->lock};
    return state->addresses->insert(host).second;
}

bool before_credentials_change() {
    // That folder has a link for each thread, besides the usual two.
    struct stat threads {};
    const bool alone = os::sys(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &threads, 0) == 0
                           ? threads.st_nlink == 3
                           : service::bell() == 0;
    if (!alone) state->barred = true;
    return !alone;
}

bool barred() { return state->barred; }

void attend_at(Instant when, std::uint32_t cookie) try {
    if (when == never) return;
    const std::lock_guard hold{state->lock};
    const auto [alarm, is_new] = state->alarms->emplace(when, cookie);
    if (is_new && alarm == state->alarms->begin()) set_timer();
} catch (const std::bad_alloc&) {
    // The connection's next event or call then asks again.
    return;
}

// NOLINTBEGIN(*-static-cast-downcast): the caller knows the fabric
void watch_path(fabric::Channel& channel, std::uint32_t cookie) {
    attend_at(static_cast<VerbsChannel&>(channel).watch_path(os::now()), cookie);
}

Reason zero_copy_reason(const fabric::Channel& channel) {
    const bool short_of_it = static_cast<const VerbsChannel&>(channel).short_of_locked_memory();
    return short_of_it ? Reason::locked_memory : Reason::none;
}
// NOLINTEND(*-static-cast-downcast)

void before_fork() noexcept { Hub::before_fork(); }

void after_fork_in_parent() noexcept { Hub::after_fork_in_parent(); }

void after_fork_in_child() noexcept {
    Hub::after_fork_in_child();
    // The timer is closed with all our descriptors, and the set may be half changed.
    state->lock.reset();
    state->watches_hub = false;
    new (&state->alarms) decltype(state->alarms);
    new (&state->addresses) decltype(state->addresses);
    state->barred = false;
}

}  // namespace sdp::verbs_service
