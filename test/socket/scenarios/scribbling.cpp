// A peer with a wild pointer, which overwrites its own mappings of the channel.
#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

namespace {

// Most of what matters lies at the start of a mapping, so small offsets are the likeliest.
void scribble(Random& random) {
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
        for (std::size_t left = random.size(11); left > 0; --left) {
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
