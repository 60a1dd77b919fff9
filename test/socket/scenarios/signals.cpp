// Signals that arrive during socket calls, and socket calls made by handlers.
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <sys/time.h>

#include <atomic>
#include <csetjmp>

#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

namespace {

std::atomic<int> handled{0};
void count(int /*signal*/) { ++handled; }

// Returns once the handler has been entered.
template <class Body>
void interrupt(const Thread<Body>& thread) {
    const int before = handled;
    thread.await_blocked();
    CHECK(pthread_kill(thread.handle(), SIGUSR1) == 0);
    for (const auto give_up = now_ms() + patience_ms; handled == before; sleep_ms(1)) {
        CHECK(now_ms() < give_up);
    }
}

template <class Body>
void interrupted(Body body) {
    const Thread thread{body};
    interrupt(thread);
}

void alarm_every(long microseconds) {
    const itimerval timer{{0, microseconds}, {0, microseconds}};
    CHECK(setitimer(ITIMER_REAL, &timer, nullptr) == 0);
}

sigjmp_buf landing;
void jump_away(int /*signal*/) {
    ++handled;
    siglongjmp(landing, 1);
}

// More than the buffers of any connection hold.
constexpr std::size_t too_much = 48 * mib;

}  // namespace

PAIR_SCENARIO(interrupted_receive, "modes") {
    handle(SIGUSR1, count);
    interrupted([&] { SHOW(b.recv(mib)); });
    a.put(10);
    interrupted([&] { SHOW(b.recv(mib, MSG_WAITALL)); });
}

PAIR_SCENARIO(restarted_receive, "modes") {
    handle(SIGUSR1, count, SA_RESTART);
    {
        const Thread reader{[&] { SHOW(b.recv(mib)); }};
        interrupt(reader);
        interrupt(reader);
        a.put(10);
    }
    note("progress or a time-out rules a restart out");
    a.put(10);
    interrupted([&] { SHOW(b.recv(mib, MSG_WAITALL)); });
    set_timeout(b.fd, SO_RCVTIMEO, patience_ms);
    interrupted([&] { SHOW(b.recv(mib)); });
}

PAIR_SCENARIO(interrupted_send, "modes") {
    handle(SIGUSR1, count, SA_RESTART);
    interrupted([&] {
        const long sent = a.send(too_much);
        SHOW(sent > 0 && sent < static_cast<long>(too_much));
    });
    handle(SIGUSR1, count);
    std::atomic<bool> done = false;
    {
        const Thread writer{[&] {
            while (a.send(64 * kib) > 0) continue;
            show("at last", -1);
            done = true;
        }};
        for (; !done; sleep_ms(5)) pthread_kill(writer.handle(), SIGUSR1);
    }
    b.take(a.progress->sent);
}

PAIR_SCENARIO(waits_are_never_restarted) {
    handle(SIGUSR1, count, SA_RESTART);
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    epoll_event event{};
    interrupted([&] { SHOW(epoll_wait(set.fd, &event, 1, -1)); });
    pollfd entry{b.fd, POLLIN, 0};
    interrupted([&] { SHOW(poll(&entry, 1, -1)); });
    fd_set in{};
    FD_SET(b.fd, &in);
    interrupted([&] { SHOW(select(b.fd + 1, &in, nullptr, nullptr, nullptr)); });
}

PAIR_SCENARIO(handlers_keep_their_details) {
    static int value = 0;
    struct sigaction action {};
    action.sa_sigaction = [](int, siginfo_t* info, void*) { value = info->si_value.sival_int; };
    action.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
    CHECK(sigaction(SIGUSR1, &action, nullptr) == 0);
    struct sigaction seen {};
    CHECK(sigaction(SIGUSR1, nullptr, &seen) == 0);
    SHOW(seen.sa_sigaction == action.sa_sigaction);
    {
        const Thread reader{[&] { SHOW(b.recv(1)); }};
        reader.await_blocked();
        pthread_sigqueue(reader.handle(), SIGUSR1, {.sival_int = 42});
    }
    SHOW(value);
    SHOW(signal(SIGUSR1, count) == SIG_DFL);
    SHOW(signal(SIGUSR1, SIG_IGN) == count);
}

PAIR_SCENARIO(handler_feeds_the_interrupted_call, "modes") {
    static const End* ends[2];
    ends[0] = &a;
    ends[1] = &b;
    const auto feed = [](int) {
        ends[1]->put(5);
        ends[0]->take(5);
        ends[0]->put(10);
        ++handled;
    };
    handle(SIGUSR1, feed, SA_RESTART);
    // A buffer of its own, since the handler uses the thread's.
    static char data[mib];
    interrupted([&] { SHOW(b.got(data, recv(b.fd, data, sizeof data, 0))); });
}

SCENARIO(handler_closes_the_socket) {
    const Pair pair = warm_pair();
    settle(pair);
    expect_on_sdp(pair.b);
    static int fd = -1;
    fd = pair.b.fd;
    handle(
        SIGUSR1, [](int) { handled += close(fd) + 1; }, SA_RESTART);
    interrupted([&] { SHOW(pair.b.recv(mib)); });
    SHOW(pair.a.recv(1));
}

PAIR_SCENARIO(jump_out_of_a_receive, "modes") {
    handle(SIGUSR1, jump_away);
    static char data[mib];
    for (int round = 0; round < 3; ++round) {
        interrupted([&] {
            if (sigsetjmp(landing, 1) == 0) SHOW(recv(b.fd, data, sizeof data, 0));
        });
        const Thread writer{[&] { a.put(mib); }};
        b.take(mib);
    }
    for (const char byte : data) CHECK(byte == 0);
}

// A call that the kernel was serving when its caller jumped away must not bar the offload for good.
SCENARIO(jump_out_before_offload) {
    handle(SIGUSR1, jump_away);
    // The other end is not accepted yet, so these calls can only be the kernel's.
    const Listener listener = listen_on();
    const End b = make_end(connect_to(listener.address), false);
    interrupted([&] {
        if (sigsetjmp(landing, 1) == 0) SHOW(b.recv(1));
    });
    interrupted([&] {
        if (sigsetjmp(landing, 1) == 0) await(b.fd, POLLIN);
    });
    const Pair pair{make_end(accept(listener.fd, nullptr, nullptr), true), b};
    warm(pair);
    settle(pair);
    expect_on_sdp(pair.b);
    SHOW(close(pair.b.fd));
    SHOW(pair.a.recv(1));
}

// A set that believes someone to be asleep in it has every byte announced by a system call.
SCENARIO(jump_out_of_a_wait_leaves_no_sleeper) {
    constexpr std::uint64_t rounds = 200;
    handle(SIGUSR1, jump_away);
    const Epoll set;
    interrupted([&] {
        if (sigsetjmp(landing, 1) == 0) set.next(-1);
    });
    const Pair pair = warm_pair();
    set.add(pair.b.fd, EPOLLIN | EPOLLET);
    for (std::uint64_t round = 0; round < rounds; ++round) {
        pair.a.put(1);
        set.next(pair.b.fd);
        pair.b.take(1);
    }
    SHOW(set.count());
    expect_on_sdp(pair.b);
    CHECK(!under_library() || record_of(pair.a.fd).wakeups < rounds / 4);
}

// The library wakes for reasons of its own, such as a hand-back, and must then sleep on.
SCENARIO(masked_signal_does_not_end_a_wait) {
    handle(SIGUSR1, count);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    for (const bool by_epoll : {false, true}) {
        const Pair pair = warm_pair();
        const Epoll set;
        if (by_epoll) set.add(pair.b.fd, EPOLLIN);
        const int before = handled;
        Thread waiter{[&] {
            pollfd entry{pair.b.fd, POLLIN, 0};
            epoll_event event{};
            SHOW(by_epoll ? epoll_pwait(set.fd, &event, 1, -1, &mask)
                          : ppoll(&entry, 1, nullptr, &mask));
        }};
        waiter.await_blocked();
        CHECK(pthread_kill(waiter.handle(), SIGUSR1) == 0);
        CHECK(fdopen(pair.b.fd, "r") != nullptr);
        waiter.await_blocked();
        SHOW(handled - before);
        pair.a.put(1);
        waiter.join();
        SHOW(handled - before);
    }
}

// The ring that ended an earlier wait may still be in the bell.
PAIR_SCENARIO(pending_signal_ends_a_poll_that_does_not_wait) {
    handle(SIGUSR1, count);
    sigset_t blocked;
    sigset_t open;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &blocked, &open);
    pollfd entry{b.fd, POLLIN, 0};
    SHOW(poll(&entry, 1, 1));
    a.put(1);
    b.take(1);
    raise(SIGUSR1);
    const timespec at_once{};
    SHOW(ppoll(&entry, 1, &at_once, &open));
    SHOW(handled);
}

// In a forced mode the signal comes while a piece of the file is advertised.
PAIR_SCENARIO(interrupted_send_file, "modes") {
    handle(SIGUSR1, count);
    const int file = memfd_create("payload", MFD_CLOEXEC);
    CHECK(write(file, a.next(too_much), too_much) == too_much);
    interrupted([&] {
        off_t offset = 0;
        const long sent = a.sent(sendfile(a.fd, file, &offset, too_much));
        SHOW(sent > 0 && sent < static_cast<long>(too_much) && sent == offset);
    });
    b.take(a.progress->sent);
}

SCENARIO(stream_in_a_storm_of_signals, "modes") {
    constexpr std::size_t total = 16 * mib;
    static int other = -1;
    const Pair pair = warm_pair();
    other = pair.a.fd;
    handle(SIGALRM, [](int) {
        const int saved = errno;
        char byte = 0;
        CHECK(recv(other, &byte, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
        ++handled;
        errno = saved;
    });
    alarm_every(300);
    const auto pump = [](const std::uint64_t& done, auto call) {
        const auto left = [&done] { return total - done; };
        for (Random random{total}; left() > 0;) {
            const std::size_t size = random.size(20);
            CHECK(call(size < left() ? size : left()) > 0 || errno == EINTR);
        }
    };
    {
        const Thread writer{[&] {
            pump(pair.a.progress->sent, [&](std::size_t size) { return pair.a.send(size); });
        }};
        pump(pair.b.progress->received, [&](std::size_t size) { return pair.b.recv(size); });
    }
    alarm_every(0);
    SHOW(handled > 0);
    settle(pair);
    expect_on_sdp(pair.a);
}
