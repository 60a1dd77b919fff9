// What scenarios are written with: a transcript, checked byte streams, and proofs of offload.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "sdp/stats/record.h"
#include "test/socket/newer_libc.h"

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
// Bounds a wait for something that must happen, so it is only ever spent in a failure.
constexpr int patience_ms = 20'000;

// The transcript. It must be the same with and without the library.

[[gnu::format(printf, 1, 2)]] void note(const char* format, ...);
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);
long show(const char* call, long result);
void show_events(const char* what, unsigned events);

#define SHOW(...) show(#__VA_ARGS__, static_cast<long>(__VA_ARGS__))
#define CHECK(...) \
    ((__VA_ARGS__) ? void() : fail("%s:%d: %s", __FILE_NAME__, __LINE__, #__VA_ARGS__))

// Connections.

struct Address {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
    std::uint16_t port() const;
};
Address parse_address(const char* host, std::uint16_t port);
// SDP_TEST_ADDRESS, or else loopback.
const char* default_host();

struct Listener {
    int fd;
    Address address;
};
Listener listen_on(const char* host = default_host());
int connect_to(Address address);

// How far an end has come. It lives in shared memory, so a forked child can carry on the stream.
struct Progress {
    std::uint64_t sent, received;
    sdp::Record when_warm;
};

// One end of a connection. Every byte of each direction is a function of its offset.
struct End {
    int fd;
    bool accepted;
    Progress* progress;

    // The next bytes to send, in a buffer of this thread's that the next call overwrites.
    char* next(std::size_t size) const;
    // These two pass on a call's result, with errno, after counting or checking its bytes.
    long sent(long result) const;
    long got(const void* data, long result) const;
    void check_ahead(const void* data, std::size_t size) const;

    long send(std::size_t size, int flags = 0) const;
    long recv(std::size_t size, int flags = 0) const;
    void put(std::size_t size) const;
    void take(std::size_t size) const;
    // Reads to end-of-file (0) or an error (-1).
    long drain() const;
    // Writes until EAGAIN.
    void fill() const;
    End through(int other_fd) const { return {other_fd, accepted, progress}; }
};
End make_end(int fd, bool accepted);
char* scratch(std::size_t size);

struct Pair {
    End a, b;  // a connected; b accepted
};
Pair cold_pair(const char* host = default_host());
// Uses up LIBSDP_OFFLOAD_AFTER but for `calls_short` calls, and moves no byte.
void near_the_offload(const End& end, long calls_short = 0);
void warm(const Pair& pair);
// The same, when the other end calls it too, from another thread or process.
void warm(const End& end);
Pair warm_pair(const char* host = default_host());
// Only `b` sends, until `a` sends by SDP. What `a` has sent so far stays unread.
void switch_sending(const Pair& pair);
// Leaves `size` unread bytes waiting at each end.
void load(const Pair& pair, std::size_t size);
// An offloaded pair with `backlog` unread bytes at each end, which any TCP socket has room for.
constexpr std::size_t backlog = 30'000;
Pair loaded_pair();
// Reads whatever is outstanding, then checks that fresh bytes pass both ways.
void settle(const Pair& pair);

// Waiting.

void sleep_ms(int ms);
std::int64_t now_ms();
unsigned await(int fd, short events);
void await_bytes(int fd, std::size_t size);
unsigned ready_now(int fd);
// Returns once a thread or process sleeps in the kernel.
void await_asleep(pid_t id);

int get_option(int fd, int level, int name);
void set_option(int fd, int level, int name, int value);
void set_timeout(int fd, int name, int ms);
void set_nonblocking(int fd, bool on = true);
void close_with_reset(int fd);
void handle(int signal, void (*handler)(int), int flags = 0);

// Proofs. They print nothing, and do nothing without the library.

bool under_library();
sdp::Record record_of(int fd);
bool is_offloaded(int fd);
std::uint64_t sdp_bytes(const sdp::BytesByMode& bytes);
// Still offloaded, and no byte has gone by TCP since warm().
void expect_on_sdp(const End& end);
// For a connection that has since ended: some bytes after warm() went by SDP.
void expect_used_sdp(const End& end);
void expect_on_tcp(const End& end, sdp::Reason reason);
// Most bytes since warm() went by the mode that LIBSDP_MODE forces, if it forces one.
void expect_forced_mode(const End& end);

// Processes and threads.

// The child dies with its parent.
pid_t fork_tied();
// An exit code, or 128 plus a signal.
int reap(pid_t child);
const char* own_path();
// Where a program that a scenario starts finds its socket.
constexpr int agreed_fd = 9;
char* const no_environment[] = {nullptr};

// Functions that the headers do not declare, or that only a later libc has.
template <class Function>
Function* symbol(const char* name) {
    void* address = ::dlsym(RTLD_DEFAULT, name);
    CHECK(address != nullptr);
    return reinterpret_cast<Function*>(address);
}

template <class Body>
pid_t in_child(Body body) {
    const pid_t child = fork_tied();
    if (child == 0) {
        body();
        ::_exit(0);
    }
    return child;
}

struct Peer {
    End end;
    pid_t pid;
    const Progress* theirs;
};

// A warm connection whose other end runs `body` in a process of its own.
template <class Body>
Peer warm_peer(Body body) {
    const Listener listener = listen_on();
    End far = make_end(-1, false);
    const pid_t pid = in_child([&] {
        ::close(listener.fd);
        far.fd = connect_to(listener.address);
        warm(far);
        body(far);
    });
    const End near = make_end(::accept(listener.fd, nullptr, nullptr), true);
    ::close(listener.fd);
    warm(near);
    return {near, pid, far.progress};
}

// Lets one process or thread wait for another without touching a socket.
class Gate {
public:
    Gate() { CHECK(::pipe2(ends_, O_CLOEXEC) == 0); }
    void open() const { CHECK(::write(ends_[1], "", 1) == 1); }
    void pass() const {
        char byte = 0;
        CHECK(::read(ends_[0], &byte, 1) == 1);
    }
    int fd() const { return ends_[0]; }

private:
    int ends_[2]{};
};

template <class Body>
class Thread {
public:
    explicit Thread(Body body) : body_{body} {
        CHECK(::pthread_create(&handle_, nullptr, run, this) == 0);
    }
    Thread(const Thread&) = delete;
    Thread& operator=(const Thread&) = delete;
    ~Thread() { join(); }

    void* join() {
        void* result = nullptr;
        if (!joined_) ::pthread_join(handle_, &result);
        joined_ = true;
        return result;
    }
    pthread_t handle() const { return handle_; }
    void await_blocked() const {
        while (__atomic_load_n(&id_, __ATOMIC_ACQUIRE) == 0) sleep_ms(1);
        await_asleep(id_);
    }

private:
    static void* run(void* self) {
        auto* thread = static_cast<Thread*>(self);
        __atomic_store_n(&thread->id_, ::gettid(), __ATOMIC_RELEASE);
        thread->body_();
        return nullptr;
    }

    Body body_;
    pthread_t handle_{};
    pid_t id_ = 0;
    bool joined_ = false;
};

// xorshift64*, so that a seed means the same with every standard library.
class Random {
public:
    explicit Random(std::uint64_t seed) : state_{seed * 0x9e3779b97f4a7c15 | 1} {}
    std::size_t below(std::size_t limit) {
        state_ ^= state_ >> 12;
        state_ ^= state_ << 25;
        state_ ^= state_ >> 27;
        return (state_ * 0x2545f4914f6cdd1d >> 24) % limit;
    }
    // From 1 to 2^max_bits, with every magnitude as likely as another.
    std::size_t size(std::size_t max_bits) { return 1 + below(1UL << below(max_bits + 1)); }

private:
    std::uint64_t state_;
};
