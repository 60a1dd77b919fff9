// Seeded random sequences of calls. `differential SEED RUNS` prints a digest of each run's results,
// or every result if there is only one run.
//
// TCP leaves open when bytes arrive, how many fit, and extra edges. So each send is awaited before
// the next step, backlogs stay small, and an edge is only ever required, never forbidden.
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/sendfile.h>

#include <algorithm>
#include <array>

#include "test/socket/scenario.h"

namespace {

constexpr unsigned all_events = EPOLLIN | EPOLLOUT | EPOLLRDHUP;
constexpr int steps_per_run = 80;

struct Outcome {
    long result;
    int error;
};

struct Side {
    End end;
    bool finished = false;  // it has shut down its sending
    int level = -1, edge = -1;
};

class Run {
public:
    Run(std::uint64_t seed, bool verbose, Outcome* shared)
        : random_{seed}, verbose_{verbose}, shared_{shared} {
        const Pair pair = random_.below(3) == 0 ? warm_pair() : cold_pair();
        sides_ = {Side{pair.a}, Side{pair.b}};
        for (Side& side : sides_) {
            set_option(side.end.fd, IPPROTO_TCP, TCP_NODELAY, 1);
            watch(side);
        }
    }

    // Returns the digest, and adds the bytes that went by SDP to `by_sdp`.
    std::uint64_t play(std::uint64_t& by_sdp) {
        for (int i = 0; i < steps_per_run; ++i) {
            const std::size_t which = random_.below(2);
            step(sides_[which], sides_[1 - which]);
        }
        for (const Side& side : sides_) {
            if (under_library()) by_sdp += sdp_bytes(record_of(side.end.fd).received);
        }
        const std::size_t first = random_.below(2);
        finish(sides_[first], sides_[1 - first]);
        return digest_;
    }

private:
    void record(const char* what, long result) {
        const int error = result < 0 ? errno : 0;
        for (const long each : {result, long{error}}) {
            digest_ = (digest_ ^ static_cast<std::uint64_t>(each)) * 0x100000001b3;
        }
        if (verbose_) note("%s = %ld, errno %d", what, result, error);
    }

    static std::size_t unread(const Side& side, const Side& other) {
        return other.end.progress->sent - side.end.progress->received;
    }

    static void watch(Side& side) {
        side.level = ::epoll_create1(EPOLL_CLOEXEC);
        side.edge = ::epoll_create1(EPOLL_CLOEXEC);
        epoll_event level{.events = all_events, .data = {}};
        epoll_event edge{.events = EPOLLIN | EPOLLET, .data = {}};
        CHECK(::epoll_ctl(side.level, EPOLL_CTL_ADD, side.end.fd, &level) == 0);
        CHECK(::epoll_ctl(side.edge, EPOLL_CTL_ADD, side.end.fd, &edge) == 0);
    }

    static void unwatch(const Side& side) {
        ::close(side.level);
        ::close(side.edge);
    }

    // Makes the call here, in another thread, or now and then in a child.
    template <class Call>
    long somewhere(Call call) {
        const auto keep = [&] {
            const long result = call();
            *shared_ = {result, errno};
        };
        const std::size_t place = random_.below(200);
        if (place == 0) {
            CHECK(reap(in_child(keep)) == 0);
        } else if (place < 6) {
            Thread{keep}.join();
        } else {
            keep();
        }
        errno = shared_->error;
        return shared_->result;
    }

    static long send_by(std::size_t way, const End& end, std::size_t size) {
        char* data = end.next(size);
        std::array parts{iovec{data, size / 2}, iovec{data, 0},
                         iovec{data + size / 2, size - size / 2}};
        msghdr message{};
        message.msg_iov = parts.data();
        message.msg_iovlen = parts.size();
        switch (way) {
            case 0:
                return ::write(end.fd, data, size);
            case 1:
                return ::writev(end.fd, parts.data(), parts.size());
            case 2:
                return ::send(end.fd, data, size, MSG_DONTWAIT);
            case 3:
                return ::sendmsg(end.fd, &message, MSG_NOSIGNAL);
            case 4:
                return ::syscall(SYS_sendto, end.fd, data, size, 0, nullptr, 0);
            case 5:
                return ::pwritev2(end.fd, parts.data(), parts.size(), -1, 0);
            default:
                break;
        }
        const int file = ::memfd_create("payload", MFD_CLOEXEC);
        CHECK(::write(file, data, size) == static_cast<long>(size));
        off_t offset = 0;
        const long sent = ::sendfile(end.fd, file, &offset, size);
        ::close(file);
        return sent;
    }

    void send(Side& side, Side& other) {
        const std::size_t size = random_.size(13);
        const std::size_t way = random_.below(7);
        if (unread(other, side) + size > backlog) return;
        epoll_event event{};
        while (::epoll_wait(other.edge, &event, 1, 0) > 0) {
        }
        const long sent = somewhere([&] { return side.end.sent(send_by(way, side.end, size)); });
        record("send", sent);
        if (sent <= 0) return;
        record("edge", ::epoll_wait(other.edge, &event, 1, patience_ms));
        await_bytes(other.end.fd, unread(other, side));
    }

    static long receive_by(std::size_t way, const End& end, std::size_t size, int flags) {
        char* data = scratch(size);
        std::array parts{iovec{data, size / 3}, iovec{data + size / 3, size - size / 3}};
        msghdr message{};
        message.msg_iov = parts.data();
        message.msg_iovlen = parts.size();
        if (way == 0) {
            const long got = ::recv(end.fd, data, size, flags | MSG_PEEK);
            if (got > 0) end.check_ahead(data, static_cast<std::size_t>(got));
            return got;
        }
        if (way == 1 && flags == 0) return end.got(data, ::read(end.fd, data, size));
        if (way == 2 && flags == 0)
            return end.got(data, ::readv(end.fd, parts.data(), parts.size()));
        if (way == 3) return end.got(data, ::recvmsg(end.fd, &message, flags));
        return end.got(data, ::recvfrom(end.fd, data, size, flags, nullptr, nullptr));
    }

    void receive(Side& side, Side& other) {
        const std::size_t size = random_.size(15);
        const std::size_t way = random_.below(5);
        const std::size_t waiting = unread(side, other);
        int flags = random_.below(3) == 0 || (waiting == 0 && !other.finished) ? MSG_DONTWAIT : 0;
        if (random_.below(4) == 0 && (size <= waiting || other.finished)) flags |= MSG_WAITALL;
        record("receive", somewhere([&] { return receive_by(way, side.end, size, flags); }));
    }

    void bulk(Side& side, Side& other) {
        const std::size_t size = 32 * kib + random_.size(19);
        if (side.finished) return;
        const std::size_t waiting = unread(other, side);
        const Thread reader{[&] { other.end.take(waiting + size); }};
        side.end.put(size);
    }

    void readiness(const Side& side) {
        const int fd = side.end.fd;
        switch (random_.below(4)) {
            case 0:
                return record("poll", ready_now(fd));
            case 1: {
                fd_set readable;
                FD_ZERO(&readable);
                FD_SET(fd, &readable);
                fd_set writable = readable;
                timeval at_once{};
                return record("select", ::select(fd + 1, &readable, &writable, nullptr, &at_once));
            }
            case 2: {
                int count = -1;
                ::ioctl(fd, FIONREAD, &count);
                return record("FIONREAD", count);
            }
            default: {
                epoll_event event{};
                ::epoll_wait(side.level, &event, 1, 0);
                return record("epoll", event.events);
            }
        }
    }

    // Reports once, if the socket is ready at all, and then not again.
    void one_shot(const Side& side) {
        epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {}};
        record("arm", ::epoll_ctl(side.level, EPOLL_CTL_MOD, side.end.fd, &event));
        record("first", ::epoll_wait(side.level, &event, 1, 0));
        record("second", ::epoll_wait(side.level, &event, 1, 0));
        record("delete", ::epoll_ctl(side.level, EPOLL_CTL_DEL, side.end.fd, nullptr));
        event = {.events = all_events, .data = {}};
        record("modify", ::epoll_ctl(side.level, EPOLL_CTL_MOD, side.end.fd, &event));
        record("add", ::epoll_ctl(side.level, EPOLL_CTL_ADD, side.end.fd, &event));
    }

    static void renumber(Side& side) {
        unwatch(side);
        const int copy = ::fcntl(side.end.fd, F_DUPFD_CLOEXEC, 3);
        ::close(side.end.fd);
        side.end.fd = copy;
        watch(side);
    }

    void hand_back(const Side& side) {
        switch (random_.below(4)) {
            case 0:
                return record("fclose", ::fclose(::fdopen(::dup(side.end.fd), "r")));
            case 1:
                return record("exec", ::execl("/nonexistent", "nonexistent", nullptr));
            case 2:
                return record("splice", ::splice(side.end.fd, nullptr, -1, nullptr, 1, 0));
            default:
                return record("child", reap(in_child([] {})));
        }
    }

    void step(Side& side, Side& other) {
        const std::size_t choice = random_.below(300);
        if (choice < 100) {
            send(side, other);
        } else if (choice < 195) {
            receive(side, other);
        } else if (choice < 275) {
            readiness(side);
        } else if (choice < 282) {
            one_shot(side);
        } else if (choice < 289) {
            bulk(side, other);
        } else if (choice < 294) {
            renumber(side);
        } else if (choice < 298) {
            hand_back(side);
        } else if (!side.finished) {
            record("shutdown", ::shutdown(side.end.fd, SHUT_WR));
            side.finished = true;
            await(other.end.fd, POLLRDHUP);
        }
        // Whatever was handed back has been replayed before the next step looks.
        if (unread(side, other) > 0) await_bytes(side.end.fd, unread(side, other));
        if (unread(other, side) > 0) await_bytes(other.end.fd, unread(other, side));
    }

    void finish(const Side& side, const Side& other) {
        if (random_.below(2) == 0) side.end.take(unread(side, other));
        const bool resets = unread(side, other) > 0 && !side.finished;
        unwatch(side);
        record("close", ::close(side.end.fd));
        await(other.end.fd, resets ? 0 : POLLRDHUP);
        other.end.take(unread(other, side));
        record("end", other.end.recv(1));
        unwatch(other);
        ::close(other.end.fd);
    }

    Random random_;
    bool verbose_;
    Outcome* shared_;
    std::array<Side, 2> sides_{};
    std::uint64_t digest_ = 0;
};

}  // namespace

SCENARIO(differential, "modes") {
    const long first = argument(0, 1);
    const long runs = argument(1, 100);
    ::signal(SIGPIPE, SIG_IGN);
    auto* shared = static_cast<Outcome*>(::mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE,
                                                MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    std::uint64_t by_sdp = 0;
    for (long seed = first; seed < first + runs; ++seed) {
        const std::uint64_t digest =
            Run{static_cast<std::uint64_t>(seed), runs == 1, shared}.play(by_sdp);
        note("seed %ld: %016lx", seed, digest);
    }
    // A run moves about 100 KiB, and is on SDP for most of it.
    if (under_library() && runs >= 100) CHECK(by_sdp > static_cast<std::uint64_t>(runs) * 10 * kib);
}
