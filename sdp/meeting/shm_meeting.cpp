// Unless they share a segment already, the ends meet at an abstract Unix socket named after the
// four-tuple. Whoever comes first listens; the other dials, and sends it a segment.
#include "sdp/meeting/shm_meeting.h"

#include <poll.h>

#include <new>

#include "fabric/shm/shm_channel.h"
#include "os/bell.h"
#include "sdp/kernel/other_end.h"
#include "sdp/meeting/local_peers.h"
#include "sdp/meeting/reunion.h"
#include "sdp/meeting/segment_offer.h"
#include "sdp/meeting/shm_path.h"
#include "sdp/meeting/suspect_sockets.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/runtime.h"

namespace sdp {
namespace {

using os::sys;
using Kind = Meeting::Outcome::Kind;

constexpr int backlog = 4;

SDP_FORK_PART(part, .rank = runtime::Rank::meetings, .in_child = suspect_sockets::clear);

os::AbstractName place_for(const tcp::FourTuple& ends) {
    os::AbstractName name{"libsdp/1"};
    const auto [low, high] = std::minmax(ends.local, ends.remote);
    for (const tcp::Address* end : {&low, &high}) {
        name.append("/");
        name.append_hex(end->host);
        name.append_hex(end->port);
    }
    return name;
}

long open_socket() {
    return sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

uid_t own_user() { return static_cast<uid_t>(sys(SYS_geteuid)); }

class ShmMeeting final : public Meeting {
public:
    ShmMeeting(const tcp::FourTuple& ends, bool accepted) : ends_{ends}, reunion_{ends, accepted} {}
    ~ShmMeeting() override {
        if (caller_) suspect_sockets::turn_away(caller_.get());
        if (listener_) suspect_sockets::check_listener(listener_.get());
    }

    Outcome step(MeetingHost& host, bool /*idle*/, bool last_chance) override {
        Outcome outcome = look_for_other_end(host);
        if (outcome.kind == Kind::pending && last_chance) return {Kind::failed, silence_};
        return outcome;
    }

private:
    Outcome look_for_other_end(MeetingHost& host) {
        if (SegmentHold segment = reunion_.step()) return reunite(host, std::move(segment));
        if (listening_) return answer(host);
        if (reunion_.hopeful()) return {};
        // The other end must not find both an offer and a caller.
        if (SegmentHold segment = reunion_.withdraw()) return reunite(host, std::move(segment));
        return dial_or_listen(host);
    }

    // If it fails, the segment goes, and the next step meets in the usual way.
    Outcome reunite(MeetingHost& host, SegmentHold segment) {
        const fabric::shm::Peer& peer = *segment->peer;
        const uid_t user = segment->peer_user;
        const OtherEndProbe probe;
        const OtherEnd other = probe.look_up(ends_);
        if (!other.is_held_by(user) || !probe.sees_network_of(host.fd()) ||
            own_user() != segment->own_user || user_of(peer.pidfd(), peer.pid()) != user ||
            !peer.is(peer.pid(), user == segment->own_user, host.settings().allow_ptrace)) {
            return {};
        }
        if (const Reason why = host.commit(); why != Reason::none) return {Kind::failed, why};
        Outcome outcome = open_path(host, std::move(segment));
        if (outcome.path) outcome.path->was_kept = true;
        return outcome;
    }

    // Whether the process behind the Unix socket may speak for the other end of the connection.
    bool is_other_end(int socket) {
        process_ = tcp::option<ucred>(socket, SOL_SOCKET, SO_PEERCRED, {0, ~0U, ~0U});
        const OtherEnd other = OtherEndProbe{}.look_up(ends_);
        return other.is_held_by(process_.uid) && !may_be_unmapped(process_.uid);
    }

    Outcome dial_or_listen(MeetingHost& host) {
        const long socket = has_room_for_segment() ? open_socket() : -ENOMEM;
        if (socket < 0) return {Kind::failed, Reason::no_resources};
        // In another network namespace, the same four-tuple would name a stranger's connection.
        if (os::network_of(static_cast<int>(socket)) != os::network_of(host.fd())) {
            sys(SYS_close, socket);
            return {Kind::hopeless, Reason::confined};
        }
        // So that whoever listens can send us nothing: see suspect_sockets.h.
        sys(SYS_shutdown, socket, SHUT_RD);
        const os::AbstractName place = place_for(ends_);
        const bool answered = sys(SYS_connect, socket, place.address(), place.size()) == 0;
        Outcome outcome = answered ? offer_segment(host, socket) : Outcome{};
        sys(SYS_close, socket);
        return answered ? std::move(outcome) : listen_at(place);
    }

    Outcome listen_at(const os::AbstractName& place) {
        // Each listener takes a descriptor that the application might need.
        runtime::Budget::Share share = the_runtime->budgets.take_meeting();
        if (suspect_sockets::full() || !share) return {};
        if (!listener_.adopt(open_socket())) return {Kind::failed, Reason::no_resources};
        if (sys(SYS_bind, listener_.get(), place.address(), place.size()) < 0 ||
            sys(SYS_listen, listener_.get(), backlog) < 0) {
            listener_.close();
            return {};
        }
        listening_ = std::move(share);
        return {};
    }

    Outcome offer_segment(MeetingHost& host, long socket) {
        vouch_for_own_user(host.fd());
        if (!is_other_end(static_cast<int>(socket))) return {Kind::failed, Reason::peer_identity};
        if (const Reason why = host.commit(); why != Reason::none) return {Kind::failed, why};
        const auto segment = static_cast<int>(fabric::shm::create_segment());
        if (segment < 0) return {Kind::failed, Reason::no_resources};
        Outcome outcome = open_channel(host, segment, 0);
        if (outcome.kind != Kind::met) {
            sys(SYS_close, segment);
            return outcome;
        }
        if (!SegmentOffer{}.send(socket, segment_version, segment))
            return {Kind::failed, Reason::no_peer};
        return outcome;
    }

    Outcome answer(MeetingHost& host) {
        if (!caller_) {
            // Cheaper than an accept that fails, which first allocates a socket.
            if (tcp::poll(listener_.get(), POLLIN) == 0) return {};
            // Too late for this caller, but it comes again. A peer without the library never does.
            vouch_for_own_user(host.fd());
            if (!caller_.adopt(sys(SYS_accept4, listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))) {
                return {Kind::failed, Reason::no_resources};
            }
            if (!is_other_end(caller_.get())) {
                silence_ = Reason::peer_identity;
                suspect_sockets::check_caller(caller_.get());
                caller_.close();
                if (suspect_sockets::full()) return {Kind::failed, Reason::peer_identity};
                return {};
            }
        }
        SegmentOffer offer;
        const long length = offer.peek(caller_.get());
        if (length == -EAGAIN) return {};
        if (length <= 0) return {Kind::failed, Reason::no_peer};
        if (length != sizeof segment_version || offer.version() != segment_version)
            return {Kind::hopeless, Reason::version};
        if (const Reason why = host.commit(); why != Reason::none) return {Kind::failed, why};
        Outcome outcome = open_channel(host, offer.fd(), 1);
        if (!outcome.path) return outcome;
        // A sandbox may let others dial us, and not let us ring them.
        if (os::Bell::is_out_of_reach(outcome.path->short_cut->peer_service_bell())) {
            outcome.path->abandon();
            return {Kind::hopeless, Reason::confined};
        }
        suspect_sockets::check_caller(caller_.get());
        caller_.close();
        return outcome;
    }

    Outcome open_channel(const MeetingHost& host, int fd, unsigned end) const {
        auto peer = local_peers::find(process_, host.settings().allow_ptrace);
        return open_path(host, hold_new_segment(fd, end, std::move(peer), process_.uid));
    }

    Outcome open_path(const MeetingHost& host, SegmentHold segment) const {
        auto path = segment ? open_shm_path(std::move(segment), host, ends_) : nullptr;
        if (!path) return {Kind::failed, Reason::no_resources};
        return {Kind::met, Reason::meeting, std::move(path)};
    }

    tcp::FourTuple ends_;
    Reunion reunion_;
    ucred process_{};
    os::OwnFd listener_;
    os::OwnFd caller_;
    runtime::Budget::Share listening_;
    Reason silence_ = Reason::no_peer;
};

}  // namespace

std::unique_ptr<Meeting> begin_shm_meeting(const tcp::FourTuple& ends, bool accepted) {
    return std::unique_ptr<Meeting>{new (std::nothrow) ShmMeeting{ends, accepted}};
}

// A dial would leave a caller behind, so it tries whether the name is taken.
bool shm_meeting_has_begun(const tcp::FourTuple& ends, bool accepted) {
    if (accepted && Reunion{ends, true}.is_offered()) return true;
    const os::AbstractName place = place_for(ends);
    const long socket = open_socket();
    if (socket < 0) return false;
    const bool taken = sys(SYS_bind, socket, place.address(), place.size()) == -EADDRINUSE;
    sys(SYS_close, socket);
    return taken;
}

}  // namespace sdp
