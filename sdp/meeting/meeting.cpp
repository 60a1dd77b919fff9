// Chooses the kind of meeting.
#include "sdp/meeting/meeting.h"

#include <new>

#include "sdp/kernel/other_end.h"
#include "sdp/meeting/either_meeting.h"
#include "sdp/meeting/indirect_meeting.h"
#include "sdp/meeting/meeting_dir.h"
#include "sdp/meeting/shm_meeting.h"
#include "sdp/meeting/verbs_meeting.h"

namespace sdp {
namespace {

// In each of these, `reason` matters only if there is no meeting.

std::unique_ptr<Meeting> await_other_namespace(const MeetingHost& host, const tcp::FourTuple& ends,
                                               Syn& syn, Reason& reason) {
    if (!meeting_dir::is_set()) return nullptr;
    const std::optional<std::uint32_t> stamp = syn.received_stamp(host.fd());
    reason = stamp ? Reason::no_resources : Reason::unproven;
    return stamp ? indirect_meeting::await_in_directory(ends, *stamp) : nullptr;
}

std::unique_ptr<Meeting> await_diverted_client(const MeetingHost& host, const tcp::FourTuple& ends,
                                               const tcp::Address& dialled, Syn& syn,
                                               Reason& reason) {
    reason = Reason::rewritten;
    if (host.settings().fabric == config::Fabric::verbs) return nullptr;
    const OtherEndProbe probe;
    const tcp::FourTuple as_dialled{dialled, ends.remote, ends.scope};
    if (!probe.look_up(as_dialled).here) return await_other_namespace(host, ends, syn, reason);
    // Whoever has the reverse four-tuple is somebody else's client, and ours would take fright.
    if (probe.look_up(ends).here) return nullptr;
    reason = Reason::no_resources;
    return indirect_meeting::await_nearby(ends, as_dialled);
}

// Only a connection that the kernel tracks can have been diverted within this namespace.
std::unique_ptr<Meeting> seek_server(const MeetingHost& host, const tcp::FourTuple& ends,
                                     const Syn& syn, bool tracked, Reason& reason) {
    indirect_meeting::Search search{.nearby = tracked};
    if (meeting_dir::is_set()) {
        search.in_directory = syn.sent_stamp(host.fd());
        reason = search.in_directory ? Reason::no_peer : Reason::unproven;
    }
    if (!search.nearby && !search.in_directory) return nullptr;
    search.silence = std::exchange(reason, Reason::no_resources);
    return indirect_meeting::seek(ends, search);
}

std::unique_ptr<Meeting> begin_far_meeting(const MeetingHost& host, const tcp::FourTuple& ends,
                                           Reason& reason) {
    if (host.settings().fabric != config::Fabric::shm)
        return begin_verbs_meeting(host, ends, reason);
    reason = Reason::remote_peer;
    return nullptr;
}

}  // namespace

std::unique_ptr<Meeting> begin_meeting(const MeetingHost& host, const tcp::FourTuple& ends,
                                       Syn& syn, Reason& reason) {
    reason = Reason::no_peer;
    if (ends.local == ends.remote) return nullptr;
    // Tracking that began in mid-connection may have the directions the other way round.
    const std::optional<tcp::Address> dialled = tcp::original_destination(host.fd(), ends);
    if (host.accepted() && dialled && dialled != ends.local && dialled != ends.remote)
        return await_diverted_client(host, ends, *dialled, syn, reason);
    if (host.settings().fabric == config::Fabric::verbs)
        return begin_verbs_meeting(host, ends, reason);

    const bool local = ends.is_plainly_local();
    const bool may_mislead = dialled && (!host.accepted() || meeting_dir::is_set());
    if ((local && !may_mislead) || OtherEndProbe{}.look_up(ends).here) {
        reason = Reason::no_resources;
        return begin_shm_meeting(ends, host.accepted());
    }
    std::unique_ptr<Meeting> far = local ? nullptr : begin_far_meeting(host, ends, reason);
    if (far) reason = Reason::no_rdma;
    std::unique_ptr<Meeting> near = host.accepted()
                                        ? await_other_namespace(host, ends, syn, reason)
                                        : seek_server(host, ends, syn, dialled.has_value(), reason);
    if (!near || !far) return near ? std::move(near) : std::move(far);
    reason = Reason::no_resources;
    return std::unique_ptr<Meeting>{new (std::nothrow)
                                        EitherMeeting{std::move(near), std::move(far)}};
}

bool is_diverted(int fd, const tcp::FourTuple& ends) {
    return tcp::original_destination(fd, ends) && !OtherEndProbe{}.look_up(ends).here;
}

}  // namespace sdp
