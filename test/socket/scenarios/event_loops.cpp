// Two edge-triggered programs that stream at each other through offloads, hand-backs and the close.
// A lost edge leaves them waiting.
#include <algorithm>

#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

namespace {

// When a program takes a direction for exhausted, and awaits the next edge.
enum class Habit : std::uint8_t {
    at_refusal,      // Node
    at_short_count,  // nginx's writes, and tokio
    past_fionread,   // nginx's reads
};

class EventLoop {
public:
    EventLoop(const End& end, std::uint64_t seed, std::size_t total)
        : end_{end}, random_{seed}, total_{total} {
        CHECK(::fcntl(end.fd, F_SETFD, FD_CLOEXEC) == 0);
        set_nonblocking(end.fd);
        set_option(end.fd, IPPROTO_TCP, TCP_NODELAY, 1);
        if (random_.below(2) == 0) set_option(end.fd, SOL_SOCKET, SO_SNDBUF, 200 * kib);
    }

    void run() {
        // A one-shot registration keeps the connection on TCP, so that a backlog can gather there.
        const Epoll delay;
        delay.add(end_.fd, EPOLLONESHOT);
        for (std::size_t left = random_.below(3); left > 0; --left) end_.send(total_ / 4);
        delay.remove(end_.fd);
        set_.add(end_.fd, EPOLLIN | EPOLLOUT | EPOLLET);
        while (to_read() > 0 || to_write() > 0) {
            const bool busy = (readable_ && to_read() > 0) || (writable_ && to_write() > 0);
            if (!busy || random_.below(50) == 0) hear(busy ? 0 : patience_ms);
            for (std::size_t left = random_.below(8); left > 0; --left) read_once();
            for (std::size_t left = random_.below(8); left > 0; --left) write_once();
            if (random_.below(30) == 0) ::usleep(random_.size(11));
            // This hands back, and the connection then offloads again.
            if (random_.below(200) == 0) ::execl("/nonexistent", "nonexistent", nullptr);
        }
        ::close(delay.fd);
        ::close(set_.fd);
    }

private:
    std::size_t to_read() const { return total_ - end_.progress->received; }
    std::size_t to_write() const { return total_ - end_.progress->sent; }

    void hear(int timeout_ms) {
        epoll_event event{};
        if (::epoll_wait(set_.fd, &event, 1, timeout_ms) == 0 && timeout_ms != 0)
            fail("no edge, with %zu bytes to read and %zu to write", to_read(), to_write());
        writable_ = writable_ || (event.events & EPOLLOUT) != 0;
        if ((event.events & EPOLLIN) == 0) return;
        readable_ = true;
        announced_ = -1;
    }

    void read_once() {
        if (!readable_ || to_read() == 0) return;
        const long got = end_.recv(piece_);
        CHECK(got > 0 || (got < 0 && errno == EAGAIN));
        readable_ = got > 0 && (habit_ == Habit::at_refusal || got == static_cast<long>(piece_));
        if (habit_ != Habit::past_fionread || !readable_) return;
        if (announced_ < 0) {
            CHECK(::ioctl(end_.fd, FIONREAD, &announced_) == 0);
        } else {
            announced_ -= static_cast<int>(got);
            readable_ = announced_ >= 0;
        }
    }

    void write_once() {
        if (!writable_ || to_write() == 0) return;
        const std::size_t size = std::min(to_write(), random_.size(20));
        const long sent = end_.send(size);
        CHECK(sent > 0 || errno == EAGAIN);
        writable_ = sent > 0 && (habit_ == Habit::at_refusal || sent == static_cast<long>(size));
        if (to_write() == 0 && random_.below(2) == 0) CHECK(::shutdown(end_.fd, SHUT_WR) == 0);
    }

    const End end_;
    Random random_;
    const std::size_t total_;
    const Habit habit_ = static_cast<Habit>(random_.below(3));
    const std::size_t piece_ = 4 * kib << random_.below(7);
    const Epoll set_;
    bool readable_ = false;
    bool writable_ = false;
    int announced_ = -1;  // by FIONREAD, and not read yet
};

}  // namespace

// Its arguments are the first seed and the number of runs.
SCENARIO(event_loops_never_stall, "modes") {
    const auto first = static_cast<std::uint64_t>(argument(0, 1));
    const auto runs = static_cast<std::uint64_t>(argument(1, 60));
    std::uint64_t by_sdp = 0;
    for (std::uint64_t seed = first; seed < first + runs; ++seed) {
        const std::size_t total = 384 * kib << Random{seed}.below(6);
        note("seed %lu", seed);
        const Listener listener = listen_on();
        const pid_t child = in_child([&] {
            EventLoop{make_end(connect_to(listener.address), false), 2 * seed, total}.run();
        });
        const End end = make_end(::accept(listener.fd, nullptr, nullptr), true);
        ::close(listener.fd);
        EventLoop{end, 2 * seed + 1, total}.run();
        CHECK(reap(child) == 0);
        if (under_library()) by_sdp += sdp_bytes(record_of(end.fd).received);
        ::close(end.fd);
    }
    CHECK(!under_library() || by_sdp > runs * 64 * kib);
}
