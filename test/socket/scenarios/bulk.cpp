// Large transfers, where zero copy lends the application's buffers.
#include <sys/wait.h>

#include "test/socket/scenario.h"

// Optionally: how many MiB.
SCENARIO(large_writes, "modes") {
    const long count = argument(0, 64);
    const Peer peer = warm_peer([&](const End& end) {
        for (long i = 0; i < count; ++i) end.put(mib);
        end.take(1);
    });
    for (long i = 0; i < count; ++i) peer.end.take(mib);
    expect_on_sdp(peer.end);
    expect_forced_mode(peer.end);
    peer.end.put(1);
    SHOW(reap(peer.pid));
    SHOW(peer.end.progress->received);
}

SCENARIO(mixed_sizes, "modes") {
    constexpr std::size_t total = 16 * mib;
    const auto exchange = [](const End& end) {
        Thread writer{[&] {
            Random random{end.accepted ? 1U : 2U};
            while (end.progress->sent < total) end.put(random.size(21));
        }};
        Random random{3};
        while (end.progress->received < total) CHECK(end.recv(random.size(21)) > 0);
        Thread closer{[&] {
            writer.join();
            shutdown(end.fd, SHUT_WR);
        }};
        CHECK(end.drain() == 0);
        expect_used_sdp(end);
    };
    const Peer peer = warm_peer(exchange);
    exchange(peer.end);
    SHOW(reap(peer.pid));
    SHOW(peer.end.progress->received == peer.theirs->sent);
    SHOW(peer.end.progress->sent == peer.theirs->received);
}

PAIR_SCENARIO(large_vectors, "modes") {
    constexpr int count = 1000;
    constexpr std::size_t size = count * 3001UL;
    const auto scatter = [](char* data, iovec* parts) {
        for (int i = 0; i < count; ++i) parts[i] = {data + i * 3001L, 3001};
    };
    Thread reader{[&] {
        iovec parts[count];
        char* data = scratch(size);
        scatter(data, parts);
        msghdr message{nullptr, 0, parts, count, nullptr, 0, 0};
        SHOW(b.got(data, recvmsg(b.fd, &message, MSG_WAITALL)));
    }};
    iovec parts[count];
    scatter(a.next(size), parts);
    CHECK(a.sent(writev(a.fd, parts, count)) == size);
}

SCENARIO(offload_inside_one_call, "modes") {
    const Pair pair = cold_pair();
    Thread writer{[&] { CHECK(pair.a.send(64 * mib) == 64 * mib); }};
    SHOW(pair.b.recv(64 * mib, MSG_WAITALL));
    writer.join();
    expect_used_sdp(pair.a);
}

SCENARIO(sender_overwrites_its_buffer, "modes") {
    const Peer peer = warm_peer([](const End& end) {
        for (int i = 0; i < 12; ++i) {
            char* data = end.next(mib);
            CHECK(end.sent(send(end.fd, data, mib, 0)) == mib);
            std::memset(data, 0xee, mib);
        }
        expect_on_sdp(end);
    });
    for (int i = 0; i < 12; ++i) {
        // Sometimes later than an advertisement lasts.
        sleep_ms(i % 6 == 5 ? 70 : i % 3);
        peer.end.take(mib);
    }
    SHOW(peer.end.recv(1));
    SHOW(reap(peer.pid));
}

SCENARIO(timed_out_buffer_stays_untouched, "modes") {
    const Gate timed_out;
    const Peer peer = warm_peer([&](const End& end) {
        for (int i = 0; i < 4; ++i) {
            timed_out.pass();
            end.put(mib);
        }
        expect_on_sdp(end);
    });
    static char abandoned[mib];
    static const char zeros[mib]{};
    for (int i = 0; i < 4; ++i) {
        set_timeout(peer.end.fd, SO_RCVTIMEO, 10);
        SHOW(recv(peer.end.fd, abandoned, mib, 0));
        set_timeout(peer.end.fd, SO_RCVTIMEO, 0);
        timed_out.open();
        await(peer.end.fd, POLLIN);
        peer.end.take(mib);
        SHOW(std::memcmp(abandoned, zeros, mib) == 0);
    }
    SHOW(reap(peer.pid));
}

SCENARIO(both_write_first, "modes") {
    const auto exchange = [](const End& end) {
        CHECK(end.send(mib) == mib);
        end.take(mib);
        expect_used_sdp(end);
    };
    const Peer peer = warm_peer(exchange);
    exchange(peer.end);
    SHOW(reap(peer.pid));
}

SCENARIO(tiny_writes_to_a_peer_that_is_not_reading, "modes") {
    const Gate written;
    const Peer peer = warm_peer([&](const End& end) {
        set_option(end.fd, IPPROTO_TCP, TCP_NODELAY, 0);
        for (int i = 0; i < 60'000; ++i) CHECK(end.send(1) == 1);
        expect_on_sdp(end);
        written.open();
    });
    written.pass();
    SHOW(peer.end.recv(60'000, MSG_WAITALL));
    SHOW(reap(peer.pid));
}

SCENARIO(stopped_peer_delays_nothing, "modes") {
    const Peer peer = warm_peer([](const End& end) {
        raise(SIGSTOP);
        CHECK(end.drain() == 0);
    });
    peer.end.put(256 * kib);
    expect_on_sdp(peer.end);
    SHOW(close(peer.end.fd));
    siginfo_t stopped{};
    CHECK(waitid(P_PID, static_cast<id_t>(peer.pid), &stopped, WSTOPPED) == 0);
    kill(peer.pid, SIGCONT);
    SHOW(reap(peer.pid));
    SHOW(peer.theirs->received);
}
