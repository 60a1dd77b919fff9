// Offloads and hand-backs at random moments, under event loops that must not miss a byte.
#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

namespace {

constexpr std::size_t total = 600 * kib;

enum class Style { level, edge, one_shot, nested, poll };

// Sends and receives `total` bytes, and calls only after a wait has said that it may.
void pump(const End& end, Style style, std::uint64_t seed) {
    const Epoll set;
    const Epoll outer;
    Random random{seed};
    const Progress& done = *end.progress;
    const unsigned manner = style == Style::edge       ? EPOLLET
                            : style == Style::one_shot ? EPOLLONESHOT
                                                       : 0U;
    if (style != Style::poll) set.add(end.fd, EPOLLIN | EPOLLOUT | manner);
    if (style == Style::nested) outer.add(set.fd, EPOLLIN);
    while (done.sent < total || done.received < total) {
        const unsigned wanted = done.sent < total ? EPOLLIN | EPOLLOUT : EPOLLIN;
        if (style != Style::poll && style != Style::edge) set.change(end.fd, wanted | manner);
        if (style == Style::nested) {
            outer.next(set.fd);
            if (set.count() == 0) continue;
        }
        const unsigned events =
            style == Style::poll ? await(end.fd, static_cast<short>(wanted)) : set.next(end.fd);
        for (bool more = (events & EPOLLIN) != 0; more;) {
            const std::size_t size = random.size(16);
            const long got = end.recv(size, MSG_DONTWAIT);
            CHECK(got > 0 || (got < 0 && errno == EAGAIN));
            more = style == Style::edge && got == static_cast<long>(size);
        }
        for (bool more = (events & EPOLLOUT) != 0; more && done.sent < total;) {
            const std::size_t size = random.size(16);
            const std::size_t left = total - done.sent;
            const long sent = end.send(size < left ? size : left, MSG_DONTWAIT);
            CHECK(sent > 0 || errno == EAGAIN);
            more = style == Style::edge && sent > 0;
        }
    }
    close(outer.fd);
    close(set.fd);
}

void churn(Style style) {
    const auto first_seed = static_cast<std::uint64_t>(argument(0, 1));
    for (std::uint64_t seed = first_seed; seed < first_seed + 30; ++seed) {
        // Cold pairs cross the seam in the loop; warm ones are sure to have something to hand back.
        const bool starts_warm = seed % 2 == 0;
        const Pair pair = starts_warm ? warm_pair() : cold_pair();
        if (starts_warm) load(pair, 100);
        const End& leaver = seed % 4 < 2 ? pair.a : pair.b;
        {
            const Thread first{[&] { pump(pair.a, style, 2 * seed); }};
            const Thread second{[&] { pump(pair.b, style, 2 * seed + 1); }};
            const std::size_t moment = Random{seed}.below(total);
            while (__atomic_load_n(&leaver.progress->received, __ATOMIC_RELAXED) < moment) {
                usleep(20);
            }
            CHECK(std::fclose(fdopen(dup(leaver.fd), "r")) == 0);
        }
        settle(pair);
        if (starts_warm) expect_used_sdp(leaver);
        CHECK(!under_library() || !is_offloaded(leaver.fd));
        close(pair.a.fd);
        close(pair.b.fd);
    }
}

}  // namespace

SCENARIO(churn_under_level_epoll) { churn(Style::level); }
SCENARIO(churn_under_edge_epoll, "modes") { churn(Style::edge); }
SCENARIO(churn_under_one_shot_epoll) { churn(Style::one_shot); }
SCENARIO(churn_under_nested_epoll) { churn(Style::nested); }
SCENARIO(churn_under_poll) { churn(Style::poll); }
