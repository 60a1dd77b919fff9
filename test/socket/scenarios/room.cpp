// What `send` has accepted must reach a reader on TCP, whatever limits the room in the socket.
//
// A writer sends until EAGAIN and departs, with nothing read yet. Only then does the reader give
// its socket to an heir, which has no shared memory to read from.
#include <sys/resource.h>

#include <array>
#include <string>

#include "test/socket/descriptor_passing.h"
#include "test/socket/own_network.h"
#include "test/socket/scenario.h"

namespace {

constexpr int buffer_locks = 72;  // SO_BUF_LOCK, which older headers lack
// Well below the 10 s after which a hand-back gives up.
constexpr int promptly_ms = 4000;
// What a writer that outlives its departure goes on to send.
constexpr std::size_t afterword = 1000;

using Change = void (*)(int fd);
void nothing(int /*fd*/) {}

struct Limit {
    Change unconnected = nothing;  // the writer's socket, or the listener that it comes from
    Change early = nothing;        // before the offload
    Change late = nothing;         // after it
    Change full = nothing;         // once the socket takes no more
    Change reader_unconnected = nothing;
    Change reader_full = nothing;
    // So many one-byte packets wait in the client's socket when its stream leaves TCP.
    std::size_t crumbs = 0;
};
constexpr std::size_t until_full = SIZE_MAX;

enum class Departure : std::uint8_t { exits, exits_at_once, closes, calls_system, execs, passes };
constexpr std::array departure_names{"exit", "_exit", "close", "system", "exec", "SCM_RIGHTS"};

void show_options(int fd) {
    int locks = 0;
    socklen_t size = sizeof locks;
    // Before Linux 5.14 it stays 0.
    ::getsockopt(fd, SOL_SOCKET, buffer_locks, &locks, &size);
    // Unless the program has set it, the size is the kernel's to tune.
    const int send_buffer = (locks & 1) != 0 ? get_option(fd, SOL_SOCKET, SO_SNDBUF) : 0;
    note("locks %d, SO_SNDBUF %d, TCP_NOTSENT_LOWAT %d, TCP_CORK %d, SO_MAX_PACING_RATE %d", locks,
         send_buffer, get_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT),
         get_option(fd, IPPROTO_TCP, TCP_CORK), get_option(fd, SOL_SOCKET, SO_MAX_PACING_RATE));
}

// One run. Its writer is a child, and its reader the scenario's own process.
class Trial {
public:
    Trial(const Limit& limit, Departure departure, bool writer_accepts)
        : limit_{limit},
          departure_{departure},
          writer_{make_end(-1, writer_accepts)},
          reader_{make_end(-1, !writer_accepts)},
          listener_{listen_on()} {
        CHECK(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, line_.data()) == 0);
        (writer_accepts ? limit.unconnected : limit.reader_unconnected)(listener_.fd);
    }

    void run(bool heir_is_a_program) {
        const pid_t writer = in_child([this] {
            ::close(line_[0]);
            write();
        });
        ::close(line_[1]);
        // No offload can begin before the accept.
        if (limit_.crumbs > 0) hear(line_[0]);
        open(reader_, limit_.reader_unconnected);
        if (limit_.crumbs == 0) warm(reader_);
        while (limit_.crumbs > 0 && hear(line_[0]) != 0) {
            reader_.put(1);
            CHECK(reader_.recv(1, MSG_PEEK) == 1);
        }
        const std::uint64_t total = hear(line_[0]);
        limit_.reader_full(reader_.fd);

        const auto began = now_ms();
        say(line_[0], 0);
        const bool lives_on = departure_ == Departure::closes || sends_again();
        lives_on ? CHECK(hear(line_[0]) == 0) : CHECK(reap(writer) == 0);
        CHECK(now_ms() - began < promptly_ms);

        show("the heir", bequeath(total, heir_is_a_program));
        ::close(reader_.fd);
        say(line_[0], 0);
        if (lives_on) CHECK(reap(writer) == 0);
        ::close(line_[0]);
    }

private:
    static void say(int fd, std::uint64_t number) {
        ::send(fd, &number, sizeof number, MSG_NOSIGNAL);
    }
    static std::uint64_t hear(int fd) {
        std::uint64_t number = 0;
        await(fd, POLLIN);
        CHECK(::recv(fd, &number, sizeof number, MSG_WAITALL) == sizeof number);
        return number;
    }

    bool sends_again() const {
        return departure_ == Departure::calls_system || departure_ == Departure::passes;
    }

    void open(End& end, Change unconnected) {
        if (end.accepted) {
            end.fd = ::accept4(listener_.fd, nullptr, nullptr, SOCK_CLOEXEC);
        } else {
            Address& address = listener_.address;
            end.fd = ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
            set_option(end.fd, IPPROTO_TCP, TCP_NODELAY, 1);
            unconnected(end.fd);
            CHECK(::connect(end.fd, address.get(), address.size) == 0);
        }
        ::close(listener_.fd);
    }

    // Each crumb costs the socket a whole packet's overhead. The reader takes none of them.
    void offload_behind_crumbs() const {
        // They queue up only behind a closed window.
        writer_.put(256 * kib);
        for (std::size_t i = 0; i < limit_.crumbs; ++i) {
            if (writer_.send(1, MSG_EOR | MSG_DONTWAIT) < 0) break;
        }
        say(line_[1], 0);
        // With no room at all, staying on TCP is a right answer.
        const int rounds = limit_.crumbs == until_full ? 100 : 2000;
        for (int i = 0; i < rounds && under_library() && record_of(writer_.fd).sending == 0; ++i) {
            say(line_[1], 1);
            writer_.take(1);
            writer_.send(1, MSG_EOR | MSG_DONTWAIT);
            if (i > 50) sleep_ms(1);
        }
        say(line_[1], 0);
    }

    void write() {
        std::array<int, 2> post{};
        CHECK(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, post.data()) == 0);
        open(writer_, limit_.unconnected);
        const int fd = writer_.fd;
        limit_.early(fd);
        limit_.crumbs == 0 ? warm(writer_) : offload_behind_crumbs();
        limit_.late(fd);
        writer_.fill();
        if (under_library() && limit_.crumbs != until_full) {
            CHECK(sdp_bytes(record_of(fd).sent) > sdp_bytes(writer_.progress->when_warm.sent));
        }
        const auto began = now_ms();
        limit_.full(fd);
        CHECK(now_ms() - began < promptly_ms);
        show_options(fd);
        say(line_[1], writer_.progress->sent + (sends_again() ? afterword : 0));
        hear(line_[1]);

        depart(post[0]);
        if (sends_again()) show_options(fd);
        say(line_[1], 0);
        if (sends_again()) {
            writer_.put(afterword);
            CHECK(::shutdown(fd, SHUT_WR) == 0);
        }
        hear(line_[1]);
    }

    void depart(int post) const {
        const int fd = writer_.fd;
        switch (departure_) {
            case Departure::exits:
                std::exit(0);
            case Departure::exits_at_once:
                ::_exit(0);
            case Departure::closes:
                return CHECK(::close(fd) == 0);
            case Departure::calls_system:
                CHECK(::fcntl(fd, F_SETFD, 0) == 0);
                return CHECK(::system("exit 0") == 0);
            case Departure::execs:
                CHECK(::fcntl(fd, F_SETFD, 0) == 0);
                ::execle(own_path(), own_path(), "room_options", std::to_string(fd).c_str(),
                         nullptr, no_environment);
                fail("exec returned");
            case Departure::passes:
                return send_descriptor(post, fd);
        }
    }

    int bequeath(std::uint64_t total, bool to_a_program) const;

    const Limit& limit_;
    Departure departure_;
    End writer_, reader_;
    Listener listener_;
    std::array<int, 2> line_{};  // the reader's end, and the writer's
};

void read_to_the_end(const End& end, std::uint64_t total) {
    set_timeout(end.fd, SO_RCVTIMEO, patience_ms);
    const long ending = end.drain();
    if (ending != 0 || end.progress->received != total) {
        fail("got %lu of %lu bytes, then %s", end.progress->received, total,
             ending == 0 ? "end-of-file" : ::strerrorname_np(errno));
    }
}

int Trial::bequeath(std::uint64_t total, bool to_a_program) const {
    return reap(in_child([&] {
        if (!to_a_program) return read_to_the_end(reader_, total);
        CHECK(::dup2(reader_.fd, agreed_fd) == agreed_fd && ::fcntl(agreed_fd, F_SETFD, 0) == 0);
        ::execle(own_path(), own_path(), "room_heir", reader_.accepted ? "1" : "0",
                 std::to_string(total).c_str(), nullptr, no_environment);
        fail("exec returned");
    }));
}

// Heirs and roles take turns. `NAME 1` goes through all four pairings for each departure.
void holds_under(const Limit& limit) {
    const std::size_t pairings = argument(0) != 0 ? 4 : 1;
    for (std::size_t departure = 0; departure < departure_names.size(); ++departure) {
        for (std::size_t turn = departure; turn < departure + pairings; ++turn) {
            const bool writer_accepts = turn % 2 == 1 && limit.crumbs == 0;
            const bool to_a_program = turn / 2 % 2 == 0;
            note("%s by the %s, then a %s reads", departure_names[departure],
                 writer_accepts ? "server" : "client", to_a_program ? "program" : "child");
            Trial{limit, static_cast<Departure>(departure), writer_accepts}.run(to_a_program);
        }
    }
}

template <int level, int name, int value>
void set(int fd) {
    set_option(fd, level, name, value);
}
constexpr Change low_mark = set<IPPROTO_TCP, TCP_NOTSENT_LOWAT, 16 * kib>;
constexpr Change lowest_mark = set<IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1>;
constexpr Change tiny_send_buffer = set<SOL_SOCKET, SO_SNDBUF, 4 * kib>;
constexpr Change modest_send_buffer = set<SOL_SOCKET, SO_SNDBUF, 64 * kib>;
constexpr Change tiny_receive_buffer = set<SOL_SOCKET, SO_RCVBUF, 4 * kib>;
constexpr Change small_segments = set<IPPROTO_TCP, TCP_MAXSEG, 88>;

void shrink_in_a_child(int fd) {
    CHECK(reap(in_child([fd] { set_option(fd, SOL_SOCKET, SO_SNDBUF, int{4 * kib}); })) == 0);
}

// The copies close at exec, which leaves the next program some.
void use_up_descriptors(int /*fd*/) {
    rlimit limit{};
    CHECK(::getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = 64;
    limit.rlim_max = 64;
    CHECK(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
    while (::open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0) continue;
    CHECK(errno == EMFILE);
}

void needs_sysctls() {
    enter_own_network();
    if (!has_own_network()) fail("cannot make a network namespace");
}

// With the usual limit, a replay of such packets would never fit, and they rightly stay on TCP.
void needs_room_for_small_segments() {
    std::size_t limit = 0;
    if (!(std::ifstream{"/proc/sys/net/core/wmem_max"} >> limit) || limit >= 4 * mib) return;
    note("net.core.wmem_max is too small");
    std::exit(0);
}

}  // namespace

#define ROOM_SCENARIO(name, ...)    \
    SCENARIO(name) {                \
        enter_own_network();        \
        holds_under({__VA_ARGS__}); \
    }

ROOM_SCENARIO(room_as_it_comes)
ROOM_SCENARIO(room_with_no_spare_descriptor, .late = use_up_descriptors)

ROOM_SCENARIO(room_under_a_mark_inherited_or_set_first, .unconnected = low_mark)
ROOM_SCENARIO(room_under_a_mark_set_early, .early = low_mark)
ROOM_SCENARIO(room_under_a_mark_set_late, .late = low_mark)
ROOM_SCENARIO(room_under_a_mark_set_when_full, .full = lowest_mark)
ROOM_SCENARIO(room_under_a_mark_with_no_spare_descriptor, .early = low_mark,
              .late = use_up_descriptors)

SCENARIO(room_under_the_marks_sysctl) {
    needs_sysctls();
    set_sysctl("tcp_notsent_lowat", "16384");
    holds_under({});
}

SCENARIO(room_under_the_marks_sysctl_set_when_full) {
    needs_sysctls();
    holds_under({.early = [](int) { set_sysctl("tcp_notsent_lowat", "4294967295"); },
                 .full = [](int) { set_sysctl("tcp_notsent_lowat", "16384"); }});
}

ROOM_SCENARIO(room_in_a_send_buffer_tiny_from_the_start, .unconnected = tiny_send_buffer,
              .reader_unconnected = tiny_receive_buffer)
ROOM_SCENARIO(room_in_a_send_buffer_shrunk_late, .late = modest_send_buffer)
ROOM_SCENARIO(room_in_a_send_buffer_shrunk_when_full, .full = tiny_send_buffer)
ROOM_SCENARIO(room_in_a_send_buffer_shrunk_with_no_spare_descriptor, .late = use_up_descriptors,
              .full = tiny_send_buffer)
ROOM_SCENARIO(room_in_a_send_buffer_shrunk_by_a_relative, .full = shrink_in_a_child)

SCENARIO(room_under_a_small_tcp_wmem) {
    needs_sysctls();
    set_sysctl("tcp_wmem", "4096 8192 16384");
    holds_under({.reader_unconnected = tiny_receive_buffer});
}

SCENARIO(room_under_a_tcp_wmem_shrunk_when_full) {
    needs_room_for_small_segments();
    needs_sysctls();
    // Small segments make the kernel start with a small buffer, and count on growing it.
    holds_under({.unconnected = small_segments,
                 .early = [](int) { set_sysctl("tcp_wmem", "4096 16384 4194304"); },
                 .full = [](int) { set_sysctl("tcp_wmem", "4096 8192 16384"); }});
}

SCENARIO(room_with_small_segments) {
    needs_room_for_small_segments();
    enter_own_network();
    holds_under({.unconnected = small_segments});
}

// A small window makes every packet small, so that overhead takes most of the buffer.
ROOM_SCENARIO(room_with_a_tiny_receive_buffer, .reader_unconnected = set<SOL_SOCKET, SO_RCVBUF, 1>)

SCENARIO(room_with_small_segments_and_buffers) {
    needs_room_for_small_segments();
    enter_own_network();
    holds_under({.unconnected = small_segments,
                 .late = modest_send_buffer,
                 .reader_unconnected = set<SOL_SOCKET, SO_RCVBUF, 1>});
}

ROOM_SCENARIO(room_with_a_receive_buffer_shrunk_when_full,
              .reader_full = set<SOL_SOCKET, SO_RCVBUF, 64 * kib>)

ROOM_SCENARIO(room_behind_tiny_packets, .crumbs = 1000)
ROOM_SCENARIO(room_behind_a_socket_full_of_tiny_packets, .crumbs = until_full)

ROOM_SCENARIO(room_under_a_cork, .late = set<IPPROTO_TCP, TCP_CORK, 1>)
ROOM_SCENARIO(room_at_a_limited_pace, .late = set<SOL_SOCKET, SO_MAX_PACING_RATE, 100 * mib>)

SCENARIO(room_options, "helper") { show_options(static_cast<int>(argument(0))); }

SCENARIO(room_heir, "helper") {
    read_to_the_end(make_end(agreed_fd, argument(0) != 0), static_cast<std::uint64_t>(argument(1)));
}
