// Finding a peer, or beginning to watch it.
#include "sdp/meeting/local_peers.h"

#include <new>
#include <vector>

#include "os/forever.h"
#include "os/lent_ringer.h"
#include "sdp/kernel/other_end.h"
#include "sdp/meeting/kept_segments.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/runtime.h"

namespace sdp::local_peers {
namespace {

using fabric::shm::Peer;

constinit os::Lock peers_lock;
constinit os::Forever<std::vector<std::weak_ptr<Peer>>> peers;

struct WatchedPeer : Peer {
    WatchedPeer(runtime::Budget::Share taken, pid_t pid, bool same_user, bool admit)
        : Peer{pid, same_user, admit}, share{std::move(taken)} {}

    runtime::Budget::Share share;
};

// They lie above the kernel's highest pid. Should one come again, a death is only looked for in
// vain.
pid_t new_alias() {
    constexpr std::uint32_t count = 1U << 30U;
    static constinit std::atomic<std::uint32_t> made{0};
    return static_cast<pid_t>(count + made++ % count);
}

class IntroducedPeer final : public Peer {
public:
    IntroducedPeer(const Introduced& who, runtime::Budget::Share watch, bool same_user, bool admit)
        : Peer{watch || who.process.pid == 0 ? who.process.pid : unwatched, same_user,
               admit && watch && who.process.pid > 0},
          who_{who},
          admit_{admit},
          pidfd_share_{std::move(watch)} {
        constexpr int peer_pidfd = 77;  // SO_PEERPIDFD, from Linux 6.5
        if (pidfd_share_ && pid() == 0)
            watch_by(tcp::option<int>(who.line, SOL_SOCKET, peer_pidfd, -1), new_alias());
    }

    // Why its bells cannot be rung, or none.
    Reason reach() {
        if (who_.ringer < 0)
            return os::Bell::is_out_of_reach(who_.service_bell) ? Reason::confined : Reason::none;
        ringer_share_ = the_runtime->budgets.take_ringer();
        const long result =
            ringer_share_ ? ringer_.borrow(who_.ringer, who_.service_bell) : -EMFILE;
        if (result == -EPERM || result == -EACCES) return Reason::confined;
        if (result == -ECONNREFUSED) return Reason::peer_left;
        return result == 0 ? Reason::none : Reason::no_resources;
    }
    [[nodiscard]] bool is_still(const Introduced& who, bool admit) const {
        return who.service_bell == who_.service_bell && who.process.pid == who_.process.pid &&
               who.process.uid == who_.process.uid && (who.ringer < 0) == (who_.ringer < 0) &&
               admit == admit_ && alive();
    }
    bool ring(std::uint64_t bell, std::uint32_t cookie) override {
        return ringer_ ? ringer_.ring(bell, cookie) : Peer::ring(bell, cookie);
    }

private:
    const Introduced who_;  // its descriptors are closed after the meeting
    const bool admit_;
    runtime::Budget::Share pidfd_share_, ringer_share_;
    os::LentRinger ringer_;
};
constinit os::Forever<std::vector<std::weak_ptr<IntroducedPeer>>> introduced_peers;

runtime::Budget::Share share_for_pidfd() {
    runtime::Budget::Share share = the_runtime->budgets.take_pidfd();
    while (!share && kept_segments::drop_oldest()) share = the_runtime->budgets.take_pidfd();
    return share;
}

// The parent's peers are left behind with its channels.
SDP_FORK_PART(
    peers_part, .rank = runtime::Rank::meetings, .in_child = [] {
        peers_lock.reset();
        new (&*peers) std::vector<std::weak_ptr<Peer>>;
        new (&*introduced_peers) std::vector<std::weak_ptr<IntroducedPeer>>;
    });

}  // namespace

std::shared_ptr<Peer> find(const ucred& process, bool admit) noexcept try {
    const bool same_user = process.uid == static_cast<uid_t>(os::sys(SYS_geteuid));
    const std::lock_guard hold{peers_lock};
    std::erase_if(*peers, [](const auto& known) { return known.expired(); });
    std::shared_ptr<Peer> found;
    for (const auto& known : *peers) {
        std::shared_ptr<Peer> peer = known.lock();
        if (peer && peer->is(process.pid, same_user, admit) && peer->alive())
            found = std::move(peer);
    }
    if (found) return found;
    // Without a pidfd there is no zero copy, and only TCP tells of the peer's death.
    runtime::Budget::Share share = share_for_pidfd();
    if (!share)
        return std::make_shared<Peer>(process.pid > 0 ? Peer::unwatched : 0, same_user, false);
    found = std::make_shared<WatchedPeer>(std::move(share), process.pid, same_user, admit);
    peers->push_back(found);
    if (found->pidfd() >= 0) the_runtime->watch_process(found->pidfd(), process.pid);
    return found;
} catch (const std::bad_alloc&) {
    return nullptr;
}

std::shared_ptr<Peer> find_introduced(const Introduced& who, bool admit, Reason& reason) noexcept
    try {
    const uid_t user = who.process.uid;
    const bool same_user = who.process.pid > 0 &&
                           user == static_cast<uid_t>(os::sys(SYS_geteuid)) &&
                           !may_be_unmapped(user);
    const std::lock_guard hold{peers_lock};
    std::erase_if(*introduced_peers, [](const auto& known) { return known.expired(); });
    for (const auto& known : *introduced_peers) {
        std::shared_ptr<IntroducedPeer> peer = known.lock();
        if (peer && peer->is_still(who, admit) && peer->is_kin() == same_user) return peer;
    }
    auto peer = std::make_shared<IntroducedPeer>(who, share_for_pidfd(), same_user, admit);
    reason = peer->reach();
    if (reason != Reason::none) return nullptr;
    introduced_peers->push_back(peer);
    if (peer->pidfd() >= 0) the_runtime->watch_process(peer->pidfd(), peer->number());
    return peer;
} catch (const std::bad_alloc&) {
    reason = Reason::no_resources;
    return nullptr;
}

}  // namespace sdp::local_peers
