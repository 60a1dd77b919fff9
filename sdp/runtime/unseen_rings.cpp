// A walk over /proc/self/fd, which takes a small share of the time however long it is.
#include "sdp/runtime/unseen_rings.h"

#include "os/numbered_entries.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/runtime.h"

namespace sdp::unseen_rings {
namespace {

using os::sys;

// A known ring has this signal set for O_ASYNC, which means nothing to a ring.
constexpr int known_mark = 63;
constexpr Duration shortest_period = std::chrono::seconds{1};
// A longer search would show in the latency of the call that made it.
constexpr Duration brief_search = std::chrono::microseconds{300};
constexpr int rest_per_search = 200;

constinit std::atomic<int> makers{0};
constinit std::atomic<bool> found{false};
constinit std::atomic<bool> timer_is_set{false};
constinit std::atomic<Duration> last_length{};
constinit std::atomic<Instant> next_search{};

SDP_FORK_PART(
    rings_part, .rank = runtime::Rank::runtime, .in_child = [] {
        makers = 0;
        timer_is_set = false;
        last_length = Duration{};
        next_search = Instant{};
    });

bool is_unseen_ring(int fd, int folder, const char* name) {
    constexpr std::string_view ring = "anon_inode:[io_uring]";
    std::array<char, ring.size()> target{};
    const auto is_ring = [&] {
        return sys(SYS_readlinkat, folder, name, target.data(), target.size()) ==
                   std::ssize(ring) &&
               std::string_view{target.data(), target.size()} == ring;
    };
    // It may have been closed meanwhile.
    return is_ring() && makers == 0 && sys(SYS_fcntl, fd, F_GETSIG) == 0 && is_ring() &&
           makers == 0 && sys(SYS_fcntl, fd, F_GETSIG) == 0;
}

void walk() {
    const Instant began = os::now();
    os::each_descriptor<1024>([](int fd, int folder, const char* name) {
        if (is_unseen_ring(fd, folder, name)) found = true;
        return !found;
    });
    const Duration length = os::now() - began;
    last_length = length;
    next_search = began + length * rest_per_search;
}

void set_timer() {
    const Duration rest = std::max(shortest_period, last_length.load() * rest_per_search * 5);
    timer_is_set =
        the_runtime->call_at(found ? os::now() : runtime::coarsely(os::now() + rest), cookie);
}

}  // namespace

Making::Making() { ++makers; }
Making::~Making() { --makers; }

void Making::note(int ring_fd) { sys(SYS_fcntl, ring_fd, F_SETSIG, known_mark); }

bool exist() {
    if (found) return true;
    if (os::now() >= next_search.load() && (last_length.load() <= brief_search || !timer_is_set))
        walk();
    // What it has found concerns the connections that are offloaded already.
    if (!timer_is_set.exchange(true) || found) set_timer();
    return found;
}

bool search(bool (*any_offloaded)()) {
    // First, so that an offload which is missed here sets the timer itself.
    timer_is_set = false;
    if (found || !any_offloaded()) return found;
    walk();
    if (!found && !timer_is_set.exchange(true)) set_timer();
    return found;
}

bool were_found() { return found; }

}  // namespace sdp::unseen_rings
