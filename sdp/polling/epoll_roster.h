// The registrations of tracked sockets in one epoll set.
//
// The kernel's set stays real. While a socket is offloaded, its registration there is swapped for a
// token of ours, and its readiness is worked out here. Sockets that were active lately are hot, and
// are looked at on every wait. The rest are cold: armed, so that their peer rings a bell of the
// set. Before a sleep, those that were active since the last one doze: they are armed in one batch,
// and any ring makes them all hot again.
#pragma once

#include <sys/epoll.h>

#include <span>

#include "sdp/polling/epoll_bells.h"
#include "sdp/polling/interest.h"
#include "sdp/socket/pool.h"

namespace sdp {

// Members need a Guard. Locks are taken in this order: the scan lock or the bells', a connection's,
// the inbox lock.
class EpollRoster {
public:
    enum class Pass : std::uint8_t {
        look,        // report what is ready
        last_look,   // and arm what is not, since a sleep follows
        only_check,  // arm what is not ready, and report nothing
    };
    struct Scan {
        std::size_t found = 0;
        bool ask_kernel = false;  // a registration has just gone back to it
        bool any_ready = false;
    };

    // The kernel's set.
    [[nodiscard]] int fd() const { return stand_in ? stand_in.get() : program_fd.load(); }

    // --- For an interest, with its connection locked ---

    bool open_bell(const Connection& connection);
    [[nodiscard]] std::uint64_t bell_for(std::uint32_t cookie) const {
        return bells_.id_for(cookie);
    }
    // Makes it hot.
    void enqueue(Interest& interest);

    // --- For a wait ---

    // `found` events are in the array already.
    Scan scan(std::span<epoll_event> events, std::size_t found, Pass pass);
    static bool is_token(const epoll_event& event) { return event.data.u32 == token_mark; }
    // Acts on our tokens among the kernel's events, and returns how many others there are.
    std::size_t filter(std::span<epoll_event> events);
    [[nodiscard]] bool any_hot() const { return any_hot_; }
    // Whether a scan would have anything to look at.
    [[nodiscard]] bool busy() const { return has_mail_ || any_hot_; }
    // Nothing announces a hot socket's events, so this rings if there are any.
    void keep_readable();
    // After a wait was cancelled or jumped out of. The kernel tells of a token only once, and may
    // just have told that thread.
    void recover_lost_tokens();

    // `first` and `stride` are as for pool::visit_all.
    template <class Action>
    void each(Action action, std::uint32_t first = 0, std::uint32_t stride = 1) {
        if (interests == 0) return;
        pool::visit_all([&](Connection& connection) { each_of(connection, action); }, first,
                        stride);
    }
    template <class Action>
    void each_of(const Connection& connection, Action action) {
        each_interest_of(connection, [&](Interest& interest) {
            if (&interest.roster() == this) action(interest);
        });
    }

    void clear();
    void withdraw_bells();
    void after_fork_in_child();

    std::atomic<int> program_fd{-1};
    os::OwnFd stand_in;  // for the application's last descriptor, for those who still wait
    std::atomic<int> interests{0};
    std::atomic<int> tokens{0};  // interests that the kernel cannot answer for
    std::atomic<int> sleepers{0};
    std::atomic<std::uint32_t> waits{0};
    std::atomic<std::uint32_t> spin_us{0};
    // Of the socket on RDMA that was last armed. A thread's sockets mostly share one.
    std::atomic<fabric::verbs::EventLine*> line{nullptr};
    std::atomic<bool> crowded{false};  // the last wait filled its array
    std::atomic<bool> nested{false};   // its descriptor must be readable whenever it has events

private:
    struct List {
        Interest* first = nullptr;
        Interest* last = nullptr;
        void append(Interest& interest);
        void append(List other);
        Interest* pop();
    };

    void heat(std::uint32_t cookie, std::uint32_t kernel_events);
    void rouse_dozers();
    void hear_bell(std::uint32_t index);
    void hear_bells();
    bool spread_over_bells();

    os::Lock scan_lock_;
    List hot_;
    std::array<std::uint32_t, 256> dozers_{};  // their cookies
    std::size_t dozing_ = 0;
    std::uint64_t batch_ = 0;  // theirs, or 0 if there is none yet
    std::atomic<bool> any_hot_{false};
    os::Lock inbox_lock_;
    List inbox_;
    std::atomic<bool> has_mail_{false};
    EpollBells bells_;
};

}  // namespace sdp
