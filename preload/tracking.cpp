// Entries that come and go.
#include "preload/tracking.h"

#include <unistd.h>

#include "preload/epoll_set.h"
#include "sdp/pool.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_init();

namespace sdp::preload {
namespace {

// ThreadSanitizer would miss the order that offloaded messages give to threads, and report races
// that are none. It would also count our thread at a fork, and kill a child that starts one.
bool may_track() { return __tsan_init == nullptr; }

void remove(int fd, bool still_open) {
    if (EpollSet* set = table::at(fd).set()) {
        const Guard guard;
        return set->drop_descriptor(fd, still_open);
    }
    const LockedConnection connection{fd};
    if (!connection) return;
    const bool last = connection->descriptors() == 1;
    if (still_open && !last && EpollSet::is_registered(*connection, fd)) {
        // The kernel keeps the registration, but with `fd` gone we could never restore it.
        connection->pin(Reason::unsupported_call);
        if (table::at(fd).connection() != &*connection) return;
    }
    if (still_open && connection->descriptors() == 1) connection->begin_close();
    EpollSet::on_close(*connection, fd, still_open);
    table::put(fd, {});
    const int other = connection->descriptors() == 1 ? -1 : table::find(Entry{&*connection});
    if (still_open) {
        connection->drop_descriptor(fd, other);
    } else {
        connection->lose_descriptor(fd, other);
    }
}

// stdio reads and writes these without passing through the library.
void pin_if_standard(int fd) {
    if (fd <= STDERR_FILENO && table::at(fd).connection() != nullptr) pin(fd, Reason::stdio);
}

}  // namespace

bool in_vfork_child() {
    if (!this_thread.maybe_vforked) return false;
    if (os::sys(SYS_getpid) != own_pid()) return true;
    this_thread.maybe_vforked = false;
    return false;
}

void forget(int fd) {
    if (table::at(fd) && may_edit_table()) remove(fd, true);
}

void forget_stale(int fd) {
    if (table::at(fd) && may_edit_table()) [[unlikely]]
        remove(fd, false);
}

void track_socket(int fd, bool wants_sdp) {
    if (!may_track()) return;
    {
        const Guard guard;
        Connection* connection = table::reserve(fd) ? pool::take() : nullptr;
        if (connection == nullptr) return;
        const std::lock_guard hold{connection->lock};
        connection->track(fd, wants_sdp);
        table::put(fd, Entry{connection});
    }
    pin_if_standard(fd);
}

void track_epoll_set(int fd) {
    const Guard guard;
    if (!may_track() || !table::reserve(fd)) return;
    if (EpollSet* set = EpollSet::create(fd)) table::put(fd, Entry{set});
}

void track_copy(int fd, int copy) {
    if (copy < 0 || this_thread.inside) return;
    if (in_vfork_child()) {
        // It copies a socket only to give it to the program that it is about to run.
        if (table::at(fd).connection() != nullptr) pin(fd, Reason::exec);
        return;
    }
    forget_stale(copy);
    if (!table::at(fd)) return;
    if (!table::reserve(copy)) return pin(fd, Reason::no_resources);
    if (EpollSet* set = table::at(fd).set()) {
        const Guard guard;
        return set->add_descriptor(fd, copy);
    }
    if (const LockedConnection connection{fd}; connection) {
        connection->add_descriptor();
        table::put(copy, Entry{&*connection});
    }
    pin_if_standard(copy);
}

void pin(int fd, Reason reason) {
    const Entry entry = look_up(fd);
    if (!entry) return;
    if (EpollSet* set = entry.set()) {
        const Guard guard;
        if (!in_vfork_child()) set->give_away(reason);
        return;
    }
    const LockedConnection connection{fd};
    if (!connection) return;
    if (in_vfork_child()) {
        connection->pin_from_vfork_child(reason);
    } else {
        connection->pin(reason);
    }
}

}  // namespace sdp::preload
