// Real I/O through io_uring, with unread bytes waiting in both directions.
#include <dlfcn.h>
#include <linux/io_uring.h>
#include <sys/mman.h>

#include "os/syscall.h"
#include "test/socket/hands_back.h"
#include "test/socket/scenario.h"

using sdp::Reason;

namespace {

// Runs one request at a time. Where the kernel has no io_uring for us, the transcript says so and
// the plain calls stand in: the hand-back comes before the refusal.
class Ring {
public:
    template <class Setup>
    explicit Ring(Setup setup) : fd_{static_cast<int>(setup(&parameters_))} {
        note("io_uring is %s", fd_ >= 0 ? "allowed" : "refused");
        if (fd_ < 0) return;
        submissions_ = map(parameters_.sq_off.array + sizeof(unsigned), IORING_OFF_SQ_RING);
        completions_ = map(parameters_.cq_off.cqes + 2 * sizeof(io_uring_cqe), IORING_OFF_CQ_RING);
        request_ = reinterpret_cast<io_uring_sqe*>(map(sizeof *request_, IORING_OFF_SQES));
    }

    long run(std::uint8_t operation, int socket, char* data, unsigned size) const {
        if (fd_ < 0) {
            SHOW(syscall(SYS_io_uring_enter, -1, 0, 0, 0, nullptr, 0));
            return operation == IORING_OP_RECV ? read(socket, data, size)
                                               : write(socket, data, size);
        }
        *request_ = {};
        request_->opcode = operation;
        request_->fd = socket;
        request_->addr = reinterpret_cast<std::uintptr_t>(data);
        request_->len = size;
        advance(submissions_ + parameters_.sq_off.tail);
        CHECK(syscall(SYS_io_uring_enter, fd_, 1, 1, IORING_ENTER_GETEVENTS, nullptr, 0) == 1);
        const auto* results =
            reinterpret_cast<io_uring_cqe*>(completions_ + parameters_.cq_off.cqes);
        return results[advance(completions_ + parameters_.cq_off.head) % 2].res;
    }

private:
    static unsigned advance(char* counter) {
        return __atomic_fetch_add(reinterpret_cast<unsigned*>(counter), 1, __ATOMIC_SEQ_CST);
    }
    char* map(std::size_t size, off_t what) const {
        void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, what);
        CHECK(memory != MAP_FAILED);
        return static_cast<char*>(memory);
    }

    io_uring_params parameters_{};
    int fd_;
    char* submissions_ = nullptr;
    char* completions_ = nullptr;
    io_uring_sqe* request_ = nullptr;
};

long by_libc(io_uring_params* parameters) { return syscall(SYS_io_uring_setup, 1, parameters); }

void exchange(const Ring& ring, const End& end) {
    constexpr unsigned size = 1000;
    char* data = scratch(size);
    SHOW(end.got(data, ring.run(IORING_OP_RECV, end.fd, data, size)));
    SHOW(end.sent(ring.run(IORING_OP_SEND, end.fd, end.next(size), size)));
}

}  // namespace

SCENARIO(io_uring_at_both_ends, "modes") {
    hands_back(Reason::unsupported_call, [](const End& a, const End& b) {
        const Ring ring{by_libc};
        exchange(ring, b);
        exchange(ring, a);
    });
}

SCENARIO(io_uring_against_another_process) {
    const Gate done;
    const Peer peer = warm_peer([&](const End& end) {
        end.put(backlog);
        done.pass();
        end.take(backlog + 1000);
        expect_on_tcp(end, Reason::peer_left);
    });
    peer.end.put(backlog);
    await_bytes(peer.end.fd, backlog);
    expect_on_sdp(peer.end);
    exchange(Ring{by_libc}, peer.end);
    done.open();
    SHOW(peer.end.drain());
    SHOW(peer.end.progress->received);
    SHOW(reap(peer.pid));
}

SCENARIO(io_uring_before_the_connection) {
    const Ring ring{by_libc};
    const Pair pair = cold_pair();
    settle(pair);
    load(pair, backlog);
    exchange(ring, pair.b);
    settle(pair);
    expect_on_tcp(pair.b, Reason::unsupported_call);
}

// As one that was inherited, or came in a message.
SCENARIO(io_uring_that_was_made_elsewhere) {
    const Ring ring{[](io_uring_params* parameters) {
        return sdp::os::sys(SYS_io_uring_setup, 1, parameters);
    }};
    hands_back(Reason::unsupported_call, [&](const End&, const End& b) { exchange(ring, b); });
}

SCENARIO(io_uring_by_liburing) {
    hands_back(Reason::unsupported_call, [](const End&, const End& b) {
        CHECK(dlopen("liburing.so.2", RTLD_NOW | RTLD_GLOBAL) != nullptr);
        const auto init = reinterpret_cast<int (*)(unsigned, void*, unsigned)>(
            dlsym(RTLD_DEFAULT, "io_uring_queue_init"));
        alignas(8) char theirs[1024];
        SHOW(init(1, theirs, 0) == 0);
        expect_on_tcp(b, Reason::unsupported_call);
        exchange(Ring{by_libc}, b);
    });
}
