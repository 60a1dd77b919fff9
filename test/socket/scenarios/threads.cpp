// Threads that share a socket, are cancelled in a call, or outlive their process's main line.
#include <atomic>

#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

namespace {

template <class Body>
void cancel_during(const char* what, Body body) {
    Thread thread{body};
    thread.await_blocked();
    pthread_cancel(thread.handle());
    show(what, thread.join() == PTHREAD_CANCELED);
}

Pair used_pair() {
    const Pair pair = warm_pair();
    settle(pair);
    expect_on_sdp(pair.a);
    expect_on_sdp(pair.b);
    return pair;
}

void detach(void* (*body)(void*), const End& end) {
    pthread_t thread{};
    CHECK(pthread_create(&thread, nullptr, body, new End{end}) == 0);
    pthread_detach(thread);
}

}  // namespace

PAIR_SCENARIO(cancelled_receive, "modes") {
    static char data[mib];
    cancel_during("recv", [&] { recv(b.fd, data, sizeof data, 0); });
    cancel_during("read", [&] { SHOW(read(b.fd, data, sizeof data)); });
    const Thread writer{[&] { a.put(mib); }};
    b.take(mib);
    for (const char byte : data) CHECK(byte == 0);
}

PAIR_SCENARIO(cancelled_waits) {
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    cancel_during("poll", [&] { await(b.fd, POLLIN); });
    cancel_during("epoll", [&] { set.next(b.fd); });
    a.put(1);
    show_events("afterwards", set.next(b.fd));
}

SCENARIO(cancelled_send, "modes") {
    const Pair pair = used_pair();
    cancel_during("send", [&] { pair.a.send(48 * mib); });
    SHOW(shutdown(pair.a.fd, SHUT_WR));
    SHOW(pair.b.drain());
    SHOW(pair.b.progress->received > backlog);
}

PAIR_SCENARIO(cancel_pending_on_entry) {
    a.put(10);
    Thread reader{[&] {
        pthread_cancel(pthread_self());
        SHOW(b.recv(10));
    }};
    SHOW(reader.join() == PTHREAD_CANCELED);
    Thread writer{[&] {
        pthread_cancel(pthread_self());
        SHOW(a.send(10));
    }};
    SHOW(writer.join() == PTHREAD_CANCELED);
}

SCENARIO(shutdown_wakes_a_reader, "modes") {
    for (const int how : {SHUT_RD, SHUT_RDWR}) {
        const Pair pair = used_pair();
        const Thread reader{[&] { SHOW(pair.b.recv(mib)); }};
        reader.await_blocked();
        CHECK(shutdown(pair.b.fd, how) == 0);
    }
}

SCENARIO(shutdown_wakes_a_writer, "modes") {
    const Pair pair = used_pair();
    {
        const Thread writer{[&] {
            while (pair.a.send(mib) > 0) continue;
            show("at last", -1);
        }};
        writer.await_blocked();
        CHECK(shutdown(pair.a.fd, SHUT_WR) == 0);
    }
    SHOW(pair.b.drain());
    SHOW(pair.b.progress->received == pair.a.progress->sent);
}

// The call keeps the socket open, even once its number names something else.
SCENARIO(close_during_a_receive, "modes") {
    const Pair pair = used_pair();
    {
        const Thread reader{[&] { SHOW(pair.b.recv(mib)); }};
        reader.await_blocked();
        SHOW(close(pair.b.fd));
        SHOW(open("/dev/zero", O_RDONLY) >= 0);
        SHOW(dup2(open("/dev/zero", O_RDONLY), pair.b.fd) == pair.b.fd);
        reader.await_blocked();
        SHOW(pair.a.recv(1, MSG_DONTWAIT));
        pair.a.put(10);
    }
    SHOW(pair.a.recv(1));
}

SCENARIO(close_during_a_send, "modes") {
    constexpr std::size_t total = 24 * mib;
    const Pair pair = used_pair();
    const Thread writer{[&] { CHECK(pair.a.send(total) == static_cast<long>(total)); }};
    writer.await_blocked();
    SHOW(close(pair.a.fd));
    SHOW(pair.b.drain());
    SHOW(pair.b.progress->received);
}

// Calls may interleave anywhere, so each writer repeats one byte and the readers count them.
SCENARIO(several_readers_and_writers, "modes") {
    constexpr std::size_t each = 3 * mib;
    const Pair pair = used_pair();
    std::atomic<std::size_t> counts[3]{};
    const auto writing = [&](std::size_t who) {
        return [&pair, who] {
            char* data = scratch(256 * kib);
            std::memset(data, static_cast<int>(who), 256 * kib);
            Random random{who + 1};
            for (std::size_t left = each; left > 0;) {
                std::size_t size = random.size(18);
                if (size > left) size = left;
                CHECK(send(pair.a.fd, data, size, 0) == static_cast<long>(size));
                left -= size;
            }
        };
    };
    const auto reading = [&] {
        char* data = scratch(256 * kib);
        std::size_t seen[3]{};
        for (Random random{7};;) {
            const long got = recv(pair.b.fd, data, random.size(18), 0);
            CHECK(got >= 0);
            if (got == 0) break;
            for (long i = 0; i < got; ++i) ++seen[static_cast<unsigned char>(data[i]) % 3];
        }
        for (int who = 0; who < 3; ++who) counts[who] += seen[who];
    };
    {
        const Thread first{reading}, second{reading}, third{reading};
        { const Thread zeros{writing(0)}, ones{writing(1)}, twos{writing(2)}; }
        expect_on_sdp(pair.a);
        SHOW(shutdown(pair.a.fd, SHUT_WR));
    }
    for (const auto& count : counts) SHOW(count.load());
}

SCENARIO(exit_while_threads_are_busy, "modes") {
    const Gate leave;
    const Peer peer = warm_peer([&](const End& end) {
        detach(
            [](void* self) -> void* {
                for (;;) static_cast<End*>(self)->put(100 * kib);
            },
            end);
        detach(
            [](void* self) -> void* {
                for (;;) static_cast<End*>(self)->take(mib);
            },
            end);
        leave.pass();
        std::exit(5);
    });
    peer.end.take(4 * mib);
    expect_on_sdp(peer.end);
    leave.open();
    SHOW(peer.end.drain());
    SHOW(reap(peer.pid));
    SHOW(peer.end.progress->received >= peer.theirs->sent);
}

SCENARIO(main_thread_leaves_first) {
    const Peer peer = warm_peer([](const End& end) {
        detach(
            [](void* self) -> void* {
                const End& mine = *static_cast<End*>(self);
                mine.take(1000);
                mine.put(1000);
                expect_on_sdp(mine);
                return nullptr;
            },
            end);
        pthread_exit(nullptr);
    });
    peer.end.put(1000);
    SHOW(reap(peer.pid));
    SHOW(peer.end.drain());
    SHOW(peer.end.progress->received);
}

// In a forced mode the send is still waiting for a reader, where TCP has taken what fits.
SCENARIO(shutdown_keeps_what_a_blocked_send_had_room_for, "modes") {
    const Pair pair = warm_pair();
    Thread writer{[&] { SHOW(pair.a.send(48 * mib) > 0); }};
    writer.await_blocked();
    CHECK(shutdown(pair.a.fd, SHUT_WR) == 0);
    writer.join();
    SHOW(pair.b.drain());
    CHECK(pair.b.progress->received == pair.a.progress->sent);
}

// After a fork the library has to ask the kernel for the flags, since a relative may change them.
PAIR_SCENARIO(blocked_receive_ignores_a_change_of_flags) {
    CHECK(reap(in_child([] {})) == 0);
    Thread reader{[&] { SHOW(b.recv(2, MSG_WAITALL)); }};
    reader.await_blocked();
    set_nonblocking(b.fd);
    a.put(1);
    reader.await_blocked();
    a.put(1);
}

PAIR_SCENARIO(receive_blocked_before_a_fork_ignores_a_change_of_flags, "modes") {
    Thread reader{[&] { SHOW(b.recv(2, MSG_WAITALL)); }};
    reader.await_blocked();
    CHECK(reap(in_child([] {})) == 0);
    set_nonblocking(b.fd);
    a.put(1);
    reader.await_blocked();
    a.put(1);
}

// The kernel wakes the latest sleeper, who leaves just as it is told of the byte.
PAIR_SCENARIO(a_cancelled_waiter_passes_its_wake_up_on) {
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    const auto wait = [&] { set.next(b.fd); };
    for (int round = 0; round < 100; ++round) {
        Thread stays{wait};
        stays.await_blocked();
        Thread leaves{wait};
        leaves.await_blocked();
        a.put(1);
        pthread_cancel(leaves.handle());
        leaves.join();
        stays.join();
        b.take(1);
    }
}
