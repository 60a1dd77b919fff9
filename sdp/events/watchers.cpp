// Arming and waking.
#include "sdp/events/watchers.h"

#include <poll.h>

#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"

namespace sdp {

void Sleeper::notify() {
    if (bell != 0 && bell == this_thread.hushed_bell) return;
    if (futex == nullptr) return static_cast<void>(os::Bell::ring(bell, os::Bell::no_cookie));
    futex->fetch_add(1);
    os::futex_wake_all(*futex);
}

void Watchers::remove(Watcher& watcher) {
    Watcher** link = &first_;
    while (*link != &watcher) link = &(*link)->next;
    *link = watcher.next;
}

void Watchers::arm(Watcher& watcher, std::uint32_t wanted, bool has_room) {
    // Every watcher hears of errors and stops, which wake both sides; so each needs at least one.
    const bool wants_room = (wanted & (POLLOUT | POLLWRNORM)) != 0;
    const bool wants_bytes = (wanted & (POLLIN | POLLRDNORM)) != 0 || !wants_room;
    watcher.armed = (wants_bytes ? fabric::readers : 0U) | (wants_room ? fabric::writers : 0U);
    if (path_ == nullptr) return;
    for (const fabric::Side side : {fabric::readers, fabric::writers}) {
        if ((watcher.armed & side) == 0 || (side == fabric::writers && has_room)) continue;
        // The peer rings one bell a side. If several are waiting, the runtime passes it on.
        std::uint64_t bell = watcher.bell;
        each([&](const Watcher& other) {
            if ((other.armed & side) != 0 && other.bell != watcher.bell) bell = the_runtime->bell();
        });
        if (bell != watcher.bell) rings_are_relayed_ = true;
        path_->arm(side, bell, bell == watcher.bell ? watcher.batch : 0);
    }
}

void Watchers::disarm(Watcher& watcher) {
    unsigned sides = std::exchange(watcher.armed, fabric::nobody);
    each([&sides](const Watcher& other) { sides &= ~other.armed; });
    if (path_ != nullptr && sides != fabric::nobody) path_->disarm(sides);
}

void Watchers::wake(fabric::Side side) {
    end_spins();
    each([side](Watcher& watcher) {
        if ((watcher.armed & side) == 0) return;
        watcher.armed = fabric::nobody;
        watcher.notify();
    });
    for (const fabric::Side one : {fabric::readers, fabric::writers}) {
        if ((side & one) == 0 || futex_sleepers(one) == 0) continue;
        std::atomic<std::uint32_t>& word = path_->channel->futex(one);
        word.fetch_add(1);
        os::futex_wake_all(word);
    }
}

// A relayed ring is late, and an epoll set must not miss what that call has already seen.
void Watchers::pass_on_news() {
    if (std::exchange(rings_are_relayed_, false) || !path_->peer_wakes_sleepers) {
        wake(fabric::both_sides);
    } else {
        end_spins();
    }
}

void Watchers::note_refusal() {
    each([](Watcher& watcher) {
        if (!watcher.lasting() || (watcher.armed & fabric::writers) == 0) return;
        watcher.armed = fabric::nobody;
        watcher.notify();
    });
}

bool Watchers::leave_kernel() {
    bool all = true;
    each([&all](Watcher& watcher) { all = watcher.leave_kernel() && all; });
    return all;
}

void Watchers::return_to_kernel() {
    each([](Watcher& watcher) { watcher.return_to_kernel(); });
}

void Watchers::after_fork_in_child() {
    path_ = nullptr;
    futex_sleepers_ = {};
    each([this](Watcher& watcher) {
        watcher.armed = fabric::nobody;
        if (!watcher.lasting()) remove(watcher);
    });
}

}  // namespace sdp
