// select and poll, and the signal masks of every call that waits.
#include <sys/select.h>

#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

namespace {

volatile std::sig_atomic_t signals = 0;
void count_signal(int /*signal*/) { signals = signals + 1; }

sigset_t block_signal() {
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &blocked, &before) == 0);
    return before;
}

sigset_t current_mask() {
    sigset_t mask;
    CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &mask) == 0);
    return mask;
}

// `wait` waits for `b` to be readable, under the mask that it is given.
template <class Wait>
void use_masks(const End& a, const End& b, Wait wait) {
    handle(SIGUSR1, count_signal, SA_RESTART);
    const sigset_t open = block_signal();
    const sigset_t shut = current_mask();

    raise(SIGUSR1);
    show("with a signal pending", wait(&open));
    SHOW(signals);
    const sigset_t after = current_mask();
    SHOW(sigismember(&after, SIGUSR1));
    {
        const Thread waiter{[&] { show("with a signal on the way", wait(&open)); }};
        waiter.await_blocked();
        pthread_kill(waiter.handle(), SIGUSR1);
    }
    SHOW(signals);
    {
        const Thread waiter{[&] {
            pthread_sigmask(SIG_SETMASK, &open, nullptr);
            show("with the signal held off", wait(&shut));
        }};
        waiter.await_blocked();
        pthread_kill(waiter.handle(), SIGUSR1);
        waiter.await_blocked();
        SHOW(signals);
        a.put(1);
    }
    SHOW(signals);
    raise(SIGUSR1);
    show("ready, with a signal pending", wait(&open));
    SHOW(signals);
    b.take(1);
}

constexpr timespec patience{patience_ms / 1000, 0};

}  // namespace

PAIR_SCENARIO(poll_among_kernel_descriptors) {
    const Gate gate;
    pollfd entries[] = {{b.fd, POLLIN, 0}, {gate.fd(), POLLIN, 0}, {-1, POLLIN, 0},
                        {a.fd, 0, 0},      {b.fd, POLLRDNORM, 0},  {300, POLLIN, 0}};
    const auto look = [&](nfds_t count, int ms) {
        SHOW(poll(entries, count, ms));
        for (nfds_t i = 0; i < count; ++i) note("  %#x", static_cast<unsigned>(entries[i].revents));
    };
    look(5, 0);
    look(5, 10);
    look(6, patience_ms);
    {
        const Thread waiter{[&] { look(5, patience_ms); }};
        waiter.await_blocked();
        gate.open();
    }
    a.put(1);
    await_bytes(b.fd, 1);
    look(6, 0);
    gate.pass();
    b.take(1);
    const Thread waiter{[&] { look(4, patience_ms); }};
    waiter.await_blocked();
    a.put(1);
}

PAIR_SCENARIO(select_among_kernel_descriptors) {
    const Gate gate;
    timeval left{};
    const auto look = [&](bool writing, long microseconds) {
        fd_set in{};
        fd_set out{};
        for (const int fd : {a.fd, b.fd, gate.fd()}) FD_SET(fd, &in);
        fd_set odd = in;
        if (writing) FD_SET(b.fd, &out);
        left = {microseconds / 1'000'000, microseconds % 1'000'000};
        SHOW(select(FD_SETSIZE, &in, &out, &odd, &left));
        note("  a %d, b %d, pipe %d, out %d, odd %d", FD_ISSET(a.fd, &in), FD_ISSET(b.fd, &in),
             FD_ISSET(gate.fd(), &in), FD_ISSET(b.fd, &out), FD_ISSET(b.fd, &odd));
    };
    look(false, 10'000);
    SHOW(left.tv_sec + left.tv_usec);
    look(true, 0);
    {
        const Thread waiter{[&] { look(false, patience_ms * 1000L); }};
        waiter.await_blocked();
        a.put(1);
    }
    SHOW(left.tv_sec > 0 && left.tv_sec < patience_ms / 1000);
    gate.open();
    look(true, 0);

    fd_set in{};
    FD_SET(b.fd, &in);
    timeval negative{-1, 0};
    SHOW(select(b.fd + 1, &in, nullptr, nullptr, &negative));
    FD_SET(40, &in);
    SHOW(select(41, &in, nullptr, nullptr, nullptr));
}

PAIR_SCENARIO(poll_for_room, "modes") {
    a.fill();
    const Thread waiter{[&] { show_events("writer", await(a.fd, POLLOUT)); }};
    b.take(a.progress->sent);
}

PAIR_SCENARIO(two_threads_poll_one_socket) {
    const Thread first{[&] { show_events("woken", await(b.fd, POLLIN)); }};
    const Thread second{[&] { show_events("woken", await(b.fd, POLLIN)); }};
    first.await_blocked();
    second.await_blocked();
    a.put(1);
}

PAIR_SCENARIO(ppoll_mask) {
    use_masks(a, b, [&](const sigset_t* mask) {
        pollfd entry{b.fd, POLLIN, 0};
        return ppoll(&entry, 1, &patience, mask);
    });
}

PAIR_SCENARIO(pselect_mask) {
    use_masks(a, b, [&](const sigset_t* mask) {
        fd_set in{};
        FD_SET(b.fd, &in);
        return pselect(b.fd + 1, &in, nullptr, nullptr, &patience, mask);
    });
}

PAIR_SCENARIO(epoll_pwait_mask) {
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    use_masks(a, b, [&](const sigset_t* mask) {
        epoll_event event{};
        return epoll_pwait(set.fd, &event, 1, patience_ms, mask);
    });
}

PAIR_SCENARIO(epoll_pwait2_mask) {
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    epoll_event event{};
    const timespec brief{0, 1000};
    // Old kernels lack the call, and then the library must lack it too.
    if (SHOW(epoll_pwait2(set.fd, &event, 1, &brief, nullptr)) < 0) return;
    use_masks(a, b, [&](const sigset_t* mask) {
        return epoll_pwait2(set.fd, &event, 1, &patience, mask);
    });
}
