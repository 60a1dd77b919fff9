// A peer with a wild pointer, which overwrites its own mappings of the channel.
#include <sys/resource.h>
#include <sys/time.h>

#include "os/syscall.h"
#include "test/socket/epoll.h"
#include "test/socket/scenario.h"
#include "test/socket/seccomp.h"

namespace {

// Most of what matters lies at the start of a mapping, so small offsets are the likeliest.
void scribble(Random& random, std::size_t most_bits = 11) {
    FILE* maps = std::fopen("/proc/self/maps", "re");
    int found = 0;
    for (char line[512]; std::fgets(line, sizeof line, maps) != nullptr;) {
        char* begin = nullptr;
        char* end = nullptr;
        char writable = 0;
        if (std::strstr(line, "memfd:libsdp-channel") == nullptr) continue;
        CHECK(std::sscanf(line, "%p-%p r%c", reinterpret_cast<void**>(&begin),
                          reinterpret_cast<void**>(&end), &writable) == 3);
        if (writable != 'w') continue;
        ++found;
        const auto size = static_cast<std::size_t>(end - begin);
        for (std::size_t left = random.size(most_bits); left > 0; --left) {
            const std::size_t span = std::size_t{256} << random.below(17);
            begin[random.below(span < size ? span : size)] = static_cast<char>(random.below(256));
        }
    }
    std::fclose(maps);
    CHECK((found > 0) == under_library());
}

// The bytes may be anything now. But every call must return, and stay inside its buffer.
void carry_on(int fd) {
    constexpr std::size_t size = 128 * kib;
    constexpr std::size_t fence = 4 * kib;
    char* data = scratch(size + 2 * fence);
    std::memset(data, 'f', size + 2 * fence);
    set_timeout(fd, SO_RCVTIMEO, 5);
    set_timeout(fd, SO_SNDTIMEO, 5);
    const Epoll set;
    set.add(fd, EPOLLIN | EPOLLOUT);
    for (int round = 0; round < 4; ++round) {
        CHECK(recv(fd, data + fence, size, round == 0 ? MSG_PEEK : 0) <= static_cast<long>(size));
        CHECK(send(fd, data + fence, size, MSG_NOSIGNAL) <= static_cast<long>(size));
        CHECK(set.count() >= 0);
        ready_now(fd);
    }
    for (std::size_t i = 0; i < fence; ++i) CHECK(data[i] == 'f' && data[fence + size + i] == 'f');
    close(set.fd);
}

constexpr std::size_t piece = 128 * kib;

// Sends or receives until the connection ends, and checks that only the buffer was touched.
void stream_to_the_end(int fd, bool sending, bool polling) {
    constexpr std::size_t fence = 64 * kib;
    char* data = scratch(piece + 2 * fence);
    std::memset(data, 'f', piece + 2 * fence);
    const int flags = MSG_NOSIGNAL | (polling ? MSG_DONTWAIT : 0);
    for (long result = 1; result > 0 || (result < 0 && errno == EAGAIN);) {
        if (polling) await(fd, sending ? POLLOUT : POLLIN);
        result =
            sending ? send(fd, data + fence, piece, flags) : recv(fd, data + fence, piece, flags);
        CHECK(result <= static_cast<long>(piece));
    }
    for (std::size_t i = 0; i < piece + 2 * fence; ++i)
        CHECK(data[i] == 'f' || (!sending && i >= fence && i < fence + piece));
}

// A peer that may write to our memory could be led by its own scribbles to do so anywhere, which
// no check of ours can stop. So its writes fail, in a way that does not make it give up zero copy;
// the filter goes in behind the library's back.
void disarm_remote_writes() {
    sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EFAULT),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog program{4, steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(sdp::os::sys(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) ==
          0);
}

// It keeps both directions busy while it scribbles, until it is killed.
[[noreturn]] void run_wild(int fd, std::uint64_t seed) {
    disarm_remote_writes();
    // Our own writes may wreck it in turn, and it must end all the same.
    close(STDERR_FILENO);
    const itimerval lifetime{{}, {0, 25'000}};
    setitimer(ITIMER_REAL, &lifetime, nullptr);
    const Thread reader{[&] { stream_to_the_end(fd, false, false); }};
    const Thread writer{[&] { stream_to_the_end(fd, true, false); }};
    for (Random random{seed};; usleep(200)) scribble(random, 6);
}

}  // namespace

SCENARIO(peer_scribbles, "modes") {
    const Gate loaded;
    const Gate scribbled;
    const auto first_seed = static_cast<std::uint64_t>(argument(0, 1));
    for (std::uint64_t seed = first_seed; seed < first_seed + 20; ++seed) {
        const Peer peer = warm_peer([&](const End& end) {
            end.put(backlog);
            loaded.pass();
            Random random{seed};
            scribble(random);
            scribbled.open();
            pause();
        });
        peer.end.put(backlog);
        peer.end.take(1);
        expect_on_sdp(peer.end);
        loaded.open();
        scribbled.pass();
        carry_on(peer.end.fd);
        kill(peer.pid, SIGKILL);
        reap(peer.pid);
        await(peer.end.fd, POLLRDHUP);
        carry_on(peer.end.fd);
        CHECK(close(peer.end.fd) == 0);
    }
    const Pair later = warm_pair();
    settle(later);
    expect_on_sdp(later.a);
}

SCENARIO(peer_scribbles_during_our_calls, "modes") {
    const rlimit no_core{};
    CHECK(setrlimit(RLIMIT_CORE, &no_core) == 0);
    const Gate checked;
    const auto first_seed = static_cast<std::uint64_t>(argument(0, 1));
    const auto seeds = static_cast<std::uint64_t>(argument(1, 24));
    for (std::uint64_t seed = first_seed; seed < first_seed + seeds; ++seed) {
        const Peer peer = warm_peer([&](const End& end) {
            end.take(piece);
            end.put(piece);
            checked.pass();
            run_wild(end.fd, seed);
        });
        peer.end.put(piece);
        peer.end.take(piece);
        expect_on_sdp(peer.end);
        {
            const bool polling = seed % 4 == 0;
            const Thread reader{[&] { stream_to_the_end(peer.end.fd, false, polling); }};
            const Thread writer{[&] { stream_to_the_end(peer.end.fd, true, polling); }};
            checked.open();
        }
        reap(peer.pid);
        CHECK(close(peer.end.fd) == 0);
    }
    settle(loaded_pair());
}
