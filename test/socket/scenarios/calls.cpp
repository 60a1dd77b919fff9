// Every call that reads or writes, with its flags.
#include <dlfcn.h>
#include <linux/sockios.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "test/socket/scenario.h"

namespace {

// Three pieces, one of them empty, that cover `size` bytes.
struct Pieces {
    Pieces(char* data, std::size_t size) : parts{{data, 7}, {data, 0}, {data + 7, size - 7}} {
        message.msg_iov = parts;
        message.msg_iovlen = 3;
    }
    iovec parts[3];
    msghdr message{};
};

int file_of(const char* data, std::size_t size) {
    const int file = ::memfd_create("scenario", 0);
    CHECK(::pwrite(file, data, size, 0) == static_cast<long>(size));
    return file;
}

}  // namespace

PAIR_SCENARIO(every_write, "modes") {
    SHOW(a.sent(write(a.fd, a.next(100), 100)));
    SHOW(a.sent(send(a.fd, a.next(100), 100, 0)));
    SHOW(a.sent(sendto(a.fd, a.next(100), 100, 0, nullptr, 0)));
    Address ignored = parse_address(default_host(), 9);
    SHOW(a.sent(sendto(a.fd, a.next(100), 100, 0, ignored.get(), ignored.size)));
    SHOW(a.sent(writev(a.fd, Pieces{a.next(100), 100}.parts, 3)));
    SHOW(a.sent(pwritev2(a.fd, Pieces{a.next(100), 100}.parts, 3, -1, 0)));
    SHOW(a.sent(pwritev64v2(a.fd, Pieces{a.next(100), 100}.parts, 3, -1, 0)));
    const Pieces pieces{a.next(100), 100};
    SHOW(a.sent(sendmsg(a.fd, &pieces.message, 0)));
    SHOW(b.recv(800, MSG_WAITALL));
}

PAIR_SCENARIO(every_read, "modes") {
    a.put(600);
    await_bytes(b.fd, 600);
    char data[100];
    Pieces pieces{data, 100};
    SHOW(b.got(data, read(b.fd, data, 100)));
    SHOW(b.got(data, readv(b.fd, pieces.parts, 3)));
    SHOW(b.got(data, preadv2(b.fd, pieces.parts, 3, -1, 0)));
    SHOW(b.got(data, preadv64v2(b.fd, pieces.parts, 3, -1, 0)));
    Address from;
    SHOW(b.got(data, recvfrom(b.fd, data, 100, 0, from.get(), &from.size)));
    SHOW(from.size);
    char control[64];
    pieces.message = {from.get(), sizeof from.storage, pieces.parts, 3, control, sizeof control,
                      -1};
    SHOW(b.got(data, recvmsg(b.fd, &pieces.message, 0)));
    SHOW(pieces.message.msg_namelen);
    SHOW(pieces.message.msg_controllen);
    SHOW(pieces.message.msg_flags);
    SHOW(preadv2(b.fd, pieces.parts, 3, -1, RWF_NOWAIT));
}

// What a program built with _FORTIFY_SOURCE calls.
PAIR_SCENARIO(fortified_calls) {
    using std::size_t;
    const auto read_chk = symbol<long(int, void*, size_t, size_t)>("__read_chk");
    const auto recv_chk = symbol<long(int, void*, size_t, size_t, int)>("__recv_chk");
    const auto recvfrom_chk =
        symbol<long(int, void*, size_t, size_t, int, void*, void*)>("__recvfrom_chk");
    const auto poll_chk = symbol<int(pollfd*, nfds_t, int, size_t)>("__poll_chk");
    const auto ppoll_chk = symbol<int(pollfd*, nfds_t, void*, void*, size_t)>("__ppoll_chk");
    a.put(30);
    pollfd entry{b.fd, POLLIN, 0};
    SHOW(poll_chk(&entry, 1, patience_ms, sizeof entry));
    SHOW(ppoll_chk(&entry, 1, nullptr, nullptr, sizeof entry));
    char data[10];
    SHOW(b.got(data, read_chk(b.fd, data, 10, 10)));
    SHOW(b.got(data, recv_chk(b.fd, data, 10, 10, 0)));
    SHOW(b.got(data, recvfrom_chk(b.fd, data, 10, 10, 0, nullptr, nullptr)));
    SHOW(reap(in_child([&] {
        close(STDERR_FILENO);
        read_chk(b.fd, data, 11, 10);
    })));
}

PAIR_SCENARIO(many_messages) {
    char* data = a.next(60);
    iovec parts[3]{{data, 10}, {data + 10, 20}, {data + 30, 30}};
    mmsghdr messages[3]{};
    for (int i = 0; i < 3; ++i) {
        messages[i].msg_hdr.msg_iov = &parts[i];
        messages[i].msg_hdr.msg_iovlen = 1;
    }
    SHOW(sendmmsg(a.fd, messages, 3, 0));
    for (const auto& message : messages) SHOW(a.sent(message.msg_len));
    await_bytes(b.fd, 60);
    char into[3][40];
    for (int i = 0; i < 3; ++i) parts[i] = {into[i], 40};
    SHOW(recvmmsg(b.fd, messages, 3, MSG_WAITFORONE, nullptr));
    for (int i = 0; i < 2; ++i) SHOW(b.got(into[i], messages[i].msg_len));
    SHOW(recvmmsg(b.fd, messages, 3, MSG_DONTWAIT, nullptr));
}

PAIR_SCENARIO(through_syscall) {
    char data[20];
    SHOW(a.sent(syscall(SYS_write, a.fd, a.next(20), 20)));
    SHOW(a.sent(syscall(SYS_sendto, a.fd, a.next(20), 20, 0, nullptr, 0)));
    SHOW(a.sent(syscall(SYS_writev, a.fd, Pieces{a.next(20), 20}.parts, 3)));
    await_bytes(b.fd, 60);
    pollfd entry{b.fd, POLLIN, 0};
    SHOW(syscall(SYS_ppoll, &entry, 1, nullptr, nullptr, 8));
    SHOW(b.got(data, syscall(SYS_read, b.fd, data, 20)));
    SHOW(b.got(data, syscall(SYS_recvfrom, b.fd, data, 20, 0, nullptr, nullptr)));
    const int copy = static_cast<int>(syscall(SYS_dup, b.fd));
    SHOW(b.got(data, syscall(SYS_readv, copy, Pieces{data, 20}.parts, 3)));
    SHOW(syscall(SYS_close, copy));
    SHOW(read(copy, data, 1));
}

PAIR_SCENARIO(send_file, "modes") {
    const int file = file_of(a.next(3 * mib), 3 * mib);
    Thread reader{[&] { b.take(3 * mib); }};
    SHOW(a.sent(sendfile(a.fd, file, nullptr, 1000)));
    off64_t offset = 1000;
    SHOW(a.sent(sendfile64(a.fd, file, &offset, 4 * mib)));
    SHOW(offset);
    SHOW(lseek(file, 0, SEEK_CUR));
    SHOW(sendfile64(a.fd, file, &offset, 10));
    SHOW(sendfile(a.fd, -1, nullptr, 10));
}

PAIR_SCENARIO(send_file_until_full) {
    constexpr std::size_t size = 24 * mib;
    const int file = file_of(a.next(size), size);
    set_nonblocking(a.fd);
    while (a.sent(sendfile(a.fd, file, nullptr, size)) > 0) continue;
    SHOW(errno == EAGAIN);
    SHOW(static_cast<std::uint64_t>(lseek(file, 0, SEEK_CUR)) == a.progress->sent);
    b.take(a.progress->sent);
}

PAIR_SCENARIO(peek, "modes") {
    SHOW(b.recv(10, MSG_PEEK | MSG_DONTWAIT));
    for (int i = 0; i < 3; ++i) a.put(10);
    await_bytes(b.fd, 30);
    SHOW(b.recv(15, MSG_PEEK));
    SHOW(b.recv(100, MSG_PEEK));
    SHOW(b.recv(5));
    Thread reader{[&] { SHOW(b.recv(40, MSG_PEEK | MSG_WAITALL)); }};
    reader.await_blocked();
    a.put(15);
    reader.join();
    SHOW(b.recv(100));
}

PAIR_SCENARIO(peek_at_a_large_write, "modes") {
    Thread writer{[&] { a.put(mib); }};
    SHOW(b.recv(mib, MSG_PEEK) > 0);
    SHOW(b.recv(1000, MSG_PEEK | MSG_WAITALL));
    SHOW(b.recv(mib, MSG_WAITALL));
}

PAIR_SCENARIO(wait_all, "modes") {
    Thread reader{[&] { SHOW(b.recv(mib + 10, MSG_WAITALL)); }};
    for (const std::size_t size : {5UL, mib, 15UL}) {
        reader.await_blocked();
        a.put(size);
    }
    reader.join();
    await_bytes(b.fd, 10);
    SHOW(b.recv(100, MSG_WAITALL | MSG_DONTWAIT));
}

PAIR_SCENARIO(truncate_discards, "modes") {
    a.put(100);
    await_bytes(b.fd, 100);
    char data[40] = "untouched";
    SHOW(recv(b.fd, data, 40, MSG_TRUNC | MSG_PEEK));
    SHOW(recv(b.fd, data, 40, MSG_TRUNC));
    note("%.9s", data);
    SHOW(recv(b.fd, nullptr, 10, MSG_TRUNC));
    b.progress->received += 50;
    SHOW(b.recv(100));
}

PAIR_SCENARIO(more_and_cork) {
    SHOW(a.send(10, MSG_MORE));
    SHOW(a.send(10));
    SHOW(b.recv(20, MSG_WAITALL));
    set_option(a.fd, IPPROTO_TCP, TCP_CORK, 1);
    SHOW(a.send(10));
    SHOW(get_option(a.fd, IPPROTO_TCP, TCP_CORK));
    set_option(a.fd, IPPROTO_TCP, TCP_CORK, 0);
    SHOW(b.recv(10));
    // With nothing to follow, the kernel sends it after a moment anyway.
    SHOW(a.send(10, MSG_MORE));
    SHOW(b.recv(10));
}

PAIR_SCENARIO(empty_and_invalid_calls) {
    char data[8]{};
    iovec part{data, 8};
    SHOW(write(a.fd, data, 0));
    SHOW(send(a.fd, nullptr, 0, 0));
    SHOW(read(b.fd, data, 0));
    SHOW(recv(b.fd, data, 0, MSG_DONTWAIT));
    SHOW(readv(b.fd, &part, 0));
    SHOW(writev(a.fd, &part, 0));
    static iovec too_many[1025];
    SHOW(writev(a.fd, too_many, 1025));
    SHOW(readv(b.fd, too_many, 1025));
    msghdr message{nullptr, 0, too_many, 1025, nullptr, 0, 0};
    SHOW(sendmsg(a.fd, &message, 0));
    SHOW(pread(b.fd, data, 8, 0));
    SHOW(preadv2(b.fd, &part, 1, 0, 0));
    SHOW(recv(b.fd, data, 8, MSG_ERRQUEUE));
    SHOW(shutdown(a.fd, 7));
    a.put(8);
    await_bytes(b.fd, 8);
    SHOW(recv(b.fd, data, 0, 0));
}

SCENARIO(null_pointers) {
    const Pair pair = warm_pair();
    const auto& [a, b] = pair;
    void* volatile null = nullptr;
    load(pair, 10);
    SHOW(send(a.fd, null, 10, 0));
    SHOW(recv(b.fd, null, 10, 0));
    SHOW(writev(a.fd, static_cast<iovec*>(null), 1));
    SHOW(readv(b.fd, static_cast<iovec*>(null), 1));
    SHOW(sendmsg(a.fd, static_cast<msghdr*>(null), 0));
    SHOW(recvmsg(b.fd, static_cast<msghdr*>(null), 0));
    SHOW(ioctl(b.fd, FIONREAD, null));
    SHOW(poll(static_cast<pollfd*>(null), 1, 0));
    settle(pair);
    expect_used_sdp(a);
}

PAIR_SCENARIO(success_keeps_errno) {
    char data[4];
    const char* out = a.next(4);
    errno = EDOM;
    SHOW(a.sent(write(a.fd, out, 4)));
    await(b.fd, POLLIN);
    SHOW(b.got(data, read(b.fd, data, 4)));
    SHOW(errno == EDOM);
}

PAIR_SCENARIO(queue_sizes) {
    int size = -1;
    SHOW(ioctl(b.fd, FIONREAD, &size));
    SHOW(size);
    a.put(1000);
    a.put(234);
    await_bytes(b.fd, 1234);
    b.take(34);
    SHOW(ioctl(b.fd, FIONREAD, &size));
    SHOW(size);
    a.fill();
    SHOW(ioctl(a.fd, SIOCOUTQ, &size));
    SHOW(size > 0);
    b.take(a.progress->sent - b.progress->received);
    const auto give_up = now_ms() + patience_ms;
    while (ioctl(a.fd, SIOCOUTQ, &size) == 0 && size > 0 && now_ms() < give_up) sleep_ms(1);
    SHOW(size);
}

PAIR_SCENARIO(non_blocking) {
    set_nonblocking(b.fd);
    SHOW(b.recv(10));
    set_nonblocking(b.fd, false);
    int on = 1;
    SHOW(ioctl(b.fd, FIONBIO, &on));
    SHOW(b.recv(10));
    SHOW(fcntl64(b.fd, F_GETFL) & O_NONBLOCK);
    const long accepted = b.send(64 * mib);
    SHOW(accepted > 0 && accepted < static_cast<long>(64 * mib));
    b.fill();
    a.take(b.progress->sent);
    show_events("drained", await(b.fd, POLLOUT));
    on = 0;
    SHOW(ioctl(b.fd, FIONBIO, &on));
    Thread reader{[&] { SHOW(b.recv(10)); }};
    reader.await_blocked();
    a.put(10);
}

PAIR_SCENARIO(receive_timeout, "modes") {
    set_timeout(b.fd, SO_RCVTIMEO, 40);
    const auto start = now_ms();
    SHOW(b.recv(mib));
    // The kernel counts in ticks, and may be one short.
    SHOW(now_ms() - start >= 25);
    a.put(10);
    await_bytes(b.fd, 10);
    SHOW(b.recv(mib, MSG_WAITALL));
    set_timeout(b.fd, SO_RCVTIMEO, 0);
}

PAIR_SCENARIO(send_timeout, "modes") {
    set_timeout(a.fd, SO_SNDTIMEO, 40);
    const long accepted = a.send(32 * mib);
    SHOW(accepted > 0 && accepted < static_cast<long>(32 * mib));
    while (a.send(mib) > 0) continue;
    SHOW(errno == EAGAIN);
    b.take(a.progress->sent);
}

SCENARIO(timeout_from_the_listener) {
    const Listener listener = listen_on();
    set_timeout(listener.fd, SO_RCVTIMEO, 30);
    const End a = make_end(connect_to(listener.address), false);
    const End b = make_end(accept(listener.fd, nullptr, nullptr), true);
    warm({a, b});
    load({a, b}, 10);
    b.take(10);
    SHOW(b.recv(10));
    expect_on_sdp(b);
}
