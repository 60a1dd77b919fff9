// Having the runtime watch the hub.
#include "sdp/meeting/verbs_service.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <new>

#include "fabric/verbs/depot.h"
#include "os/forever.h"
#include "os/side_stack.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"

namespace sdp::verbs_service {
namespace {

using fabric::verbs::Failure;
using fabric::verbs::Hub;

struct State {
    os::Lock lock;
    bool watches_hub = false;
    std::atomic<bool> barred{false};
};
constinit os::Forever<State> state;

void on_hub_events() {
    // The crew's threads take after the one that hires them, and must block every signal.
    const bool may_hire = runtime::ServiceThread::is_this_thread();
    std::array<std::uint32_t, 32> cookies{};
    for (const std::uint32_t cookie : Hub::get().dispatch(cookies, may_hire))
        runtime::client.on_ring(cookie);
}

SDP_FORK_PART(part, runtime::Rank::rdma, Hub::before_fork, Hub::after_fork_in_parent, [] {
    Hub::after_fork_in_child();
    new (&*state) State;
});

}  // namespace

Failure start() {
    const Failure failure = Hub::open();
    if (failure != Failure::none) return failure;
    if (!the_runtime->start() || the_runtime->threadless()) return Failure::no_resources;
    const std::lock_guard hold{state->lock};
    if (!state->watches_hub) {
        // What rdma-core asks of libc there is not the application's.
        fabric::verbs::Crew::on_thread_start = [] { this_thread.inside = true; };
        state->watches_hub = the_runtime->watch_descriptor(Hub::get().fd(), on_hub_events);
    }
    return state->watches_hub ? Failure::none : Failure::no_resources;
}

void renew_crew() {
    if (in_use()) Hub::get().crew().dismiss();
}

void wind_up() {
    renew_crew();
    if (!in_use() || in_signal_handler()) return;
    os::on_side_stack([] { Hub::get().depot().empty_out(Hub::get().crew()); });
}

bool before_credentials_change() {
    // That folder has a link for each thread, besides the usual two.
    struct stat threads {};
    const bool alone = os::sys(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &threads, 0) == 0
                           ? threads.st_nlink == 3
                           : !the_runtime->running();
    if (!alone) state->barred = true;
    return !alone;
}

bool barred() { return state->barred; }

bool in_use() {
    const std::lock_guard hold{state->lock};
    return state->watches_hub;
}

}  // namespace sdp::verbs_service
