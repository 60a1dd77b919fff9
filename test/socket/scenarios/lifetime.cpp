// How connections begin, are shared between descriptors, and end.
#include "test/socket/scenario.h"

namespace {

void use_addresses(const char* listen_host, const char* connect_host) {
    const Listener listener = listen_on(listen_host);
    const End a = make_end(connect_to(parse_address(connect_host, listener.address.port())), false);
    Address from;
    const End b = make_end(accept(listener.fd, from.get(), &from.size), true);
    warm({a, b});
    settle({a, b});
    Address local;
    Address remote;
    SHOW(getsockname(a.fd, local.get(), &local.size));
    SHOW(getpeername(a.fd, remote.get(), &remote.size));
    SHOW(local.port() == from.port() && remote.port() == listener.address.port());
    SHOW(from.storage.ss_family);
    SHOW(get_option(a.fd, SOL_SOCKET, SO_DOMAIN));
    SHOW(get_option(a.fd, SOL_SOCKET, SO_PROTOCOL));
    expect_on_sdp(a);
    expect_on_sdp(b);
}

volatile std::sig_atomic_t broken_pipes = 0;
void count_broken_pipe(int /*signal*/) { broken_pipes = broken_pipes + 1; }

}  // namespace

SCENARIO(ipv4) { use_addresses("127.0.0.1", "127.0.0.1"); }
SCENARIO(ipv4_between_two_addresses) { use_addresses("127.0.0.2", "127.0.0.2"); }
SCENARIO(ipv6) { use_addresses("::1", "::1"); }
SCENARIO(mapped_server) { use_addresses("::ffff:127.0.0.1", "127.0.0.1"); }
SCENARIO(mapped_client) { use_addresses("127.0.0.1", "::ffff:127.0.0.1"); }

SCENARIO(non_blocking_connect_and_accept) {
    Listener listener = listen_on();
    const int family = listener.address.storage.ss_family;
    const End a = make_end(socket(family, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_TCP), false);
    SHOW(a.recv(1));
    SHOW(connect(a.fd, listener.address.get(), listener.address.size));
    show_events("connected", await(a.fd, POLLOUT));
    SHOW(get_option(a.fd, SOL_SOCKET, SO_ERROR));
    SHOW(connect(a.fd, listener.address.get(), listener.address.size));
    const End b =
        make_end(accept4(listener.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), true);
    warm({a, b});
    SHOW(a.recv(1));
    SHOW(b.recv(1));
    SHOW(fcntl(b.fd, F_GETFD));
    SHOW(connect(a.fd, listener.address.get(), listener.address.size));
    settle({a, b});
    expect_on_sdp(a);
}

SCENARIO(refused_then_connected) {
    Address address = parse_address(default_host(), 0);
    const int server = socket(address.storage.ss_family, SOCK_STREAM, 0);
    CHECK(bind(server, address.get(), address.size) == 0);
    CHECK(getsockname(server, address.get(), &address.size) == 0);
    const End a = make_end(socket(address.storage.ss_family, SOCK_STREAM, 0), false);
    SHOW(connect(a.fd, address.get(), address.size));
    SHOW(a.send(1));
    SHOW(listen(server, 1));
    SHOW(connect(a.fd, address.get(), address.size));
    const End b = make_end(accept(server, nullptr, nullptr), true);
    warm({a, b});
    settle({a, b});
    expect_on_sdp(a);
}

SCENARIO(duplicates) {
    auto [a, b] = warm_pair();
    const int copies[] = {dup(b.fd), dup2(b.fd, 100), dup3(b.fd, 101, O_CLOEXEC),
                          fcntl(b.fd, F_DUPFD, 200), fcntl64(b.fd, F_DUPFD_CLOEXEC, 200)};
    SHOW(dup2(b.fd, b.fd) == b.fd);
    SHOW(dup3(b.fd, b.fd, 0));
    set_nonblocking(copies[0]);
    for (const int copy : copies) {
        load({a, b}, 10);
        SHOW(close(b.fd));
        SHOW(b.recv(1));
        b.fd = copy;
        SHOW(b.recv(10));
        SHOW(b.recv(10));
        a.take(10);
    }
    expect_on_sdp(b);
    SHOW(close(b.fd));
    SHOW(a.recv(1));
}

SCENARIO(dup2_closes_its_target) {
    const auto [a, b] = warm_pair();
    const auto [c, d] = warm_pair();
    a.put(10);
    SHOW(dup2(c.fd, a.fd) == a.fd);
    SHOW(b.recv(100, MSG_WAITALL));
    SHOW(b.recv(100));
    settle({c.through(a.fd), d});
    expect_on_sdp(c);
}

SCENARIO(descriptor_numbers_are_reused) {
    const auto [a, b] = warm_pair();
    a.put(10);
    b.take(10);
    expect_on_sdp(a);
    note("descriptors %d and %d, then %d", a.fd, b.fd, open("/dev/null", O_RDONLY));
    SHOW(close(a.fd));
    SHOW(open("/dev/zero", O_RDONLY) == a.fd);
    char data[8];
    SHOW(read(a.fd, data, 8));
    SHOW(recv(a.fd, data, 8, 0));
    SHOW(close_range(static_cast<unsigned>(b.fd), static_cast<unsigned>(b.fd), 0));
    SHOW(read(b.fd, data, 8));
}

SCENARIO(half_close, "modes") {
    const Pair pair = warm_pair();
    const auto& [a, b] = pair;
    load(pair, 100);
    SHOW(shutdown(a.fd, SHUT_WR));
    SHOW(a.send(1));
    await(b.fd, POLLRDHUP);
    show_events("a", ready_now(a.fd));
    show_events("b", ready_now(b.fd));
    SHOW(b.recv(1000, MSG_WAITALL));
    SHOW(b.recv(1000));
    Thread reader{[&] { pair.a.take(4 * mib + 100); }};
    b.put(4 * mib);
    reader.join();
    if (under_library()) CHECK(sdp_bytes(record_of(b.fd).sent) >= 4 * mib);
    SHOW(shutdown(b.fd, SHUT_WR));
    SHOW(a.recv(1));
    show_events("a", ready_now(a.fd));
    show_events("b", ready_now(b.fd));
}

SCENARIO(shutdown_reading) {
    const Pair pair = warm_pair();
    const auto& [a, b] = pair;
    load(pair, 100);
    SHOW(shutdown(b.fd, SHUT_RD));
    await_bytes(b.fd, 100);
    show_events("b", ready_now(b.fd));
    SHOW(b.recv(1000));
    SHOW(b.recv(1000));
    SHOW(b.send(10));
    a.take(110);
    expect_used_sdp(a);
}

SCENARIO(close_delivers_everything, "modes") {
    const auto [a, b] = warm_pair();
    a.put(1000);
    a.fill();
    expect_on_sdp(a);
    SHOW(close(a.fd));
    SHOW(b.drain());
    SHOW(b.progress->received == a.progress->sent);
}

SCENARIO(close_on_unread_bytes_resets) {
    const auto [a, b] = warm_pair();
    a.put(10);
    await_bytes(b.fd, 10);
    expect_on_sdp(a);
    SHOW(close(b.fd));
    await(a.fd, 0);
    show_events("a", ready_now(a.fd));
    SHOW(a.recv(1));
    SHOW(a.recv(1));
    SHOW(a.send(1));
}

SCENARIO(linger_zero_resets) {
    const auto [a, b] = warm_pair();
    settle({a, b});
    expect_on_sdp(a);
    close_with_reset(b.fd);
    await(a.fd, 0);
    SHOW(get_option(a.fd, SOL_SOCKET, SO_ERROR) == ECONNRESET);
    SHOW(get_option(a.fd, SOL_SOCKET, SO_ERROR));
    show_events("a", ready_now(a.fd));
    SHOW(a.recv(1));
}

SCENARIO(linger_with_a_timeout) {
    const auto [a, b] = warm_pair();
    linger option{1, 5};
    socklen_t size = sizeof option;
    SHOW(setsockopt(a.fd, SOL_SOCKET, SO_LINGER, &option, size));
    a.put(1000);
    expect_on_sdp(a);
    SHOW(shutdown(a.fd, SHUT_WR));
    SHOW(getsockopt(a.fd, SOL_SOCKET, SO_LINGER, &option, &size));
    note("linger %d for %d", option.l_onoff, option.l_linger);
    SHOW(close(a.fd));
    SHOW(b.recv(2000, MSG_WAITALL));
    SHOW(b.recv(1));
}

SCENARIO(broken_pipe) {
    handle(SIGPIPE, count_broken_pipe);
    const auto [a, b] = warm_pair();
    settle({a, b});
    expect_on_sdp(a);
    SHOW(close(b.fd));
    SHOW(a.recv(1));
    SHOW(a.send(1));
    show_events("after the reset", await(a.fd, 0));
    SHOW(send(a.fd, "x", 1, MSG_NOSIGNAL));
    SHOW(broken_pipes);
    SHOW(write(a.fd, "x", 1));
    SHOW(broken_pipes);
}

SCENARIO(broken_pipe_kills_a_writer) {
    const Peer peer = warm_peer([](const End& end) {
        for (;;) end.sent(write(end.fd, end.next(1000), 1000));
    });
    peer.end.take(100 * kib);
    expect_on_sdp(peer.end);
    SHOW(close(peer.end.fd));
    SHOW(reap(peer.pid));
}

SCENARIO(exit_delivers_everything, "modes") {
    using Leave = void (*)(int);
    for (const Leave leave : {Leave{exit}, Leave{_exit}, Leave{quick_exit}}) {
        const Peer peer = warm_peer([&](const End& end) {
            end.put(mib);
            expect_on_sdp(end);
            leave(0);
        });
        SHOW(reap(peer.pid));
        SHOW(peer.end.drain());
        SHOW(peer.end.progress->received);
        close(peer.end.fd);
    }
}

SCENARIO(killed_sender, "modes") {
    const Peer peer = warm_peer([](const End& end) {
        end.put(512 * kib);
        end.put(77);
        expect_on_sdp(end);
        kill(getpid(), SIGKILL);
    });
    SHOW(reap(peer.pid));
    SHOW(peer.end.drain());
    SHOW(peer.end.progress->received);
}

SCENARIO(killed_sender_wakes_a_reader, "modes") {
    const pid_t parent = getpid();
    const Peer peer = warm_peer([&](const End& end) {
        end.put(100);
        await_asleep(parent);
        kill(getpid(), SIGKILL);
    });
    SHOW(peer.end.recv(mib, MSG_WAITALL));
    SHOW(peer.end.recv(mib));
    SHOW(reap(peer.pid));
    expect_used_sdp(peer.end);
}

SCENARIO(killed_receiver_wakes_a_writer, "modes") {
    const pid_t parent = getpid();
    const Peer peer = warm_peer([&](const End& end) {
        end.take(100 * kib);
        await_asleep(parent);
        kill(getpid(), SIGKILL);
    });
    while (peer.end.send(mib) > 0) continue;
    SHOW(errno == ECONNRESET || errno == EPIPE);
    SHOW(peer.end.send(1));
    SHOW(reap(peer.pid));
    expect_used_sdp(peer.end);
}

SCENARIO(many_connections) {
    constexpr int count = 100;
    Pair pairs[count];
    for (Pair& pair : pairs) pair = warm_pair();
    for (const Pair& pair : pairs) load(pair, 1000);
    for (const auto& [a, b] : pairs) {
        a.take(1000);
        b.take(1000);
        expect_on_sdp(a);
    }
    note("%d connections kept their own bytes", count);
}
