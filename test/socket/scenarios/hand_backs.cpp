// Calls that send a stream back to TCP, with unread bytes waiting in both directions.
#include <sched.h>

#include "test/socket/descriptor_passing.h"
#include "test/socket/hands_back.h"
#include "test/socket/io_uring.h"
#include "test/socket/scenario.h"
#include "test/socket/seccomp.h"

using sdp::Reason;

SCENARIO(passed_to_another_process) {
    int post[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, post) == 0);
    const End b = make_end(-1, true);
    const pid_t worker = in_child([&] {
        const End end = b.through(receive_descriptor(post[1]));
        end.take(backlog);
        end.put(1000);
    });
    const Pair pair = loaded_pair();
    *b.progress = *pair.b.progress;
    send_descriptor(post[0], pair.b.fd);
    expect_on_tcp(pair.b, Reason::passed);
    SHOW(close(pair.b.fd));
    SHOW(reap(worker));
    SHOW(pair.a.drain());
    SHOW(pair.a.progress->received);
}

SCENARIO(passed_to_oneself) {
    hands_back(Reason::passed, [](const End&, const End& b) {
        int post[2];
        CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, post) == 0);
        send_descriptor(post[0], b.fd);
        const End copy = b.through(receive_descriptor(post[1]));
        copy.take(1000);
        copy.put(1000);
    });
}

SCENARIO(stdio_stream) {
    hands_back(Reason::stdio, [](const End&, const End& b) {
        FILE* file = fdopen(dup(b.fd), "r+");
        char* data = scratch(backlog);
        SHOW(b.got(data, static_cast<long>(fread(data, 1, backlog, file))));
        SHOW(b.sent(static_cast<long>(fwrite(b.next(1000), 1, 1000, file))));
        SHOW(fclose(file));
    });
}

SCENARIO(dprintf_to_a_socket) {
    hands_back(Reason::stdio,
               [](const End&, const End& b) { SHOW(b.sent(dprintf(b.fd, "%c", *b.next(1)))); });
}

SCENARIO(socket_as_standard_input) {
    hands_back(Reason::stdio, [](const End&, const End& b) {
        SHOW(dup2(b.fd, STDIN_FILENO));
        char* data = scratch(backlog);
        SHOW(b.got(data, static_cast<long>(fread(data, 1, backlog, stdin))));
    });
}

SCENARIO(urgent_data) {
    hands_back(Reason::unsupported_call, [](const End& a, const End& b) {
        SHOW(send(b.fd, "!", 1, MSG_OOB));
        show_events("urgent", await(a.fd, POLLPRI));
        SHOW(sockatmark(a.fd));
        a.take(backlog);
        SHOW(sockatmark(a.fd));
        char byte = 0;
        SHOW(recv(a.fd, &byte, 1, MSG_OOB));
        SHOW(byte);
    });
}

SCENARIO(signal_driven_io) {
    hands_back(Reason::unsupported_call, [](const End& a, const End& b) {
        sigset_t wanted;
        sigemptyset(&wanted);
        sigaddset(&wanted, SIGIO);
        sigprocmask(SIG_BLOCK, &wanted, nullptr);
        SHOW(fcntl(b.fd, F_SETOWN, getpid()));
        SHOW(fcntl(b.fd, F_SETFL, O_ASYNC));
        a.put(1);
        SHOW(sigwaitinfo(&wanted, nullptr) == SIGIO);
    });
}

// The hand-back comes before the call, so it is the same where the kernel refuses these.

// The kernel allows this only to a process with one thread.
SCENARIO(unshare_user_namespace) {
    hands_back(Reason::confined, [](const End&, const End&) { SHOW(unshare(CLONE_NEWUSER)); });
}

SCENARIO(seccomp_filter) {
    hands_back(Reason::confined, [](const End&, const End&) {
        forbid({SYS_process_vm_readv, SYS_process_vm_writev, SYS_memfd_create, SYS_clone,
                SYS_clone3, SYS_sendmsg, SYS_epoll_ctl, SYS_pidfd_open},
               SECCOMP_RET_KILL_PROCESS);
        const Pair later = cold_pair();
        for (int round = 0; round < 3; ++round) settle(later);
        expect_on_tcp(later.a, Reason::confined);
    });
}

// Both replays are larger than TCP takes at once, and neither end reads until they have begun.
SCENARIO(hand_back_with_full_buffers, "modes") {
    const Pair pair = warm_pair();
    pair.a.fill();
    pair.b.fill();
    expect_on_sdp(pair.b);
    CHECK(fdopen(pair.b.fd, "r") != nullptr);
    pair.a.take(pair.b.progress->sent);
    pair.b.take(pair.a.progress->sent);
    settle(pair);
    expect_on_tcp(pair.b, Reason::stdio);
}

SCENARIO(hand_back_in_mid_stream, "modes") {
    constexpr std::size_t total = 8 * mib;
    const Pair pair = warm_pair();
    {
        const Thread writer{[&] { pair.a.put(total); }};
        pair.b.take(mib);
        const Thread reader{[&] { pair.b.take(total - mib); }};
        CHECK(fdopen(pair.b.fd, "r") != nullptr);
    }
    settle(pair);
    expect_used_sdp(pair.b);
    expect_on_tcp(pair.b, Reason::stdio);
}

// Each offload finds TCP fuller than the last, and each replay must still fit.
SCENARIO(hand_backs_while_nobody_reads) {
    const Pair pair = warm_pair();
    set_option(pair.a.fd, SOL_SOCKET, SO_SNDBUF, 64 * kib);
    for (int round = 0; round < 6; ++round) {
        pair.a.fill();
        SHOW(execl("/nonexistent", "nonexistent", nullptr));
        for (int i = 0; i < 40; ++i) {
            pair.b.put(1);
            pair.a.take(1);
            pair.a.send(1, MSG_DONTWAIT);
        }
    }
    SHOW(get_option(pair.a.fd, SOL_SOCKET, SO_SNDBUF));
    pair.b.take(pair.a.progress->sent);
    settle(pair);
    expect_used_sdp(pair.a);
}
