// FIONREAD while a stream is on its way back to TCP: it counts what a read can get, and once.
#include <sys/resource.h>

#include <atomic>
#include <utility>

#include "test/socket/scenario.h"
#include "test/socket/seccomp.h"

namespace {

int waiting_bytes(int fd) {
    int count = -1;
    CHECK(::ioctl(fd, FIONREAD, &count) == 0);
    return count;
}

}  // namespace

// The whole replay comes just as the call asks the kernel.
SCENARIO(fionread_counts_replayed_bytes_once) {
    const Pair pair = warm_pair();
    pair.a.put(backlog);
    await_bytes(pair.b.fd, backlog);
    expect_on_sdp(pair.a);
    const Gate filtered;
    std::atomic<int> notices{-1};
    std::atomic<int> counted{-1};
    Thread asker{[&] {
        notices =
            filter_unseen(SYS_ioctl, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
        filtered.open();
        counted = waiting_bytes(pair.b.fd);
    }};
    filtered.pass();
    for (bool first = true; counted < 0;) {
        pollfd wait{.fd = notices, .events = POLLIN, .revents = 0};
        seccomp_notif notice{};
        // Once the asker has ended, the poll gives POLLHUP, and Linux 6.1 would wait here for ever.
        if (::poll(&wait, 1, 1) != 1 || (wait.revents & POLLIN) == 0) continue;
        if (::ioctl(notices, SECCOMP_IOCTL_NOTIF_RECV, &notice) != 0) continue;
        if (std::exchange(first, false)) SHOW(::shutdown(pair.a.fd, SHUT_WR));
        seccomp_notif_resp answer{notice.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        CHECK(::ioctl(notices, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0);
    }
    SHOW(counted.load());
    pair.b.take(backlog);
    SHOW(pair.b.recv(1));
}

// The writer dies as its replay begins, while a child of its keeps the socket open.
SCENARIO(fionread_counts_leftovers_only_after_the_end_of_tcp) {
    const Gate warmed;
    const Gate looked;
    const Peer peer = warm_peer([&](const End& end) {
        // Else the last byte of the warm-up could be among the leftovers.
        warmed.pass();
        if (::fork() == 0) {
            looked.pass();
            ::_exit(0);
        }
        end.put(backlog);
        expect_on_sdp(end);
        const rlimit no_core{};
        CHECK(::setrlimit(RLIMIT_CORE, &no_core) == 0);
        filter_unseen(SYS_sendmsg, SECCOMP_RET_KILL_PROCESS, SECCOMP_FILTER_FLAG_TSYNC);
        ::execl("/bin/true", "true", nullptr);
    });
    warmed.open();
    CHECK(reap(peer.pid) == (under_library() ? 128 + SIGSYS : 0));
    // The library hears of that death at some moment of these.
    for (int round = 0; round < 100; ++round) {
        const int counted = waiting_bytes(peer.end.fd);
        CHECK(counted == 0 || peer.end.recv(backlog, MSG_PEEK | MSG_DONTWAIT) >= counted);
        sleep_ms(1);
    }
    looked.open();
    await(peer.end.fd, POLLRDHUP);
    SHOW(waiting_bytes(peer.end.fd));
    peer.end.take(backlog);
}
