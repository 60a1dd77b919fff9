// What the layers above ask of a path, answered for shared memory.
#include "sdp/meeting/shm_path.h"

#include <new>

#include "fabric/shm/shm_channel.h"
#include "sdp/runtime/runtime.h"

namespace sdp {
namespace {

bool kernel_lacks_pidfds() {
    static constinit std::atomic<long> refusal{0};
    if (refusal == 0) refusal = os::sys(SYS_pidfd_open, -1, 0);
    return refusal == -ENOSYS;
}

using fabric::shm::DirectCopy;

class ShmPath final : public Path {
public:
    explicit ShmPath(SegmentHold segment) : segment_{std::move(segment)} {
        kind = FabricKind::shm;
        // Shared memory does not fail by itself.
        if_channel_fails = Reason::protocol_error;
        peer_wakes_sleepers = true;
        speaks_first = segment_->end == 0;
        trusted = segment_->peer_user == 0 || segment_->peer_user == segment_->own_user;
    }
    ~ShmPath() override {
        if (!channel) return;
        const bool used_large_blocks = short_cut->used_large_blocks();
        channel.reset();
        // Once the runtime has stopped, a filter may forbid the calls that keeping it takes.
        if (!the_runtime->running() || !segment_->may_be_kept) return;
        segment_->tenancy().leave(segment_->end, used_large_blocks);
        segment_->kept_since = os::now();
        kept_segments::keep(std::move(segment_));
    }

    [[nodiscard]] Reason zero_copy_reason() const override {
        switch (short_cut->copy_obstacle()) {
            case DirectCopy::none:
                return Reason::none;
            case DirectCopy::out_of_reach:
                return Reason::other_user;
            case DirectCopy::no_descriptor:
                return kernel_lacks_pidfds() ? Reason::old_kernel : Reason::no_resources;
            default:
                return Reason::ptrace_denied;
        }
    }
    [[nodiscard]] bool watches_peer() const override { return short_cut->peer().pidfd() >= 0; }
    [[nodiscard]] bool peer_is_alive() const override { return short_cut->peer().alive(); }
    [[nodiscard]] bool leads_to(pid_t pid) const override {
        return short_cut->peer().number() == pid;
    }
    [[nodiscard]] bool abandoned() const override { return segment_->tenancy().retired(); }
    void abandon() override { segment_->tenancy().retire(); }
    [[nodiscard]] bool has_rung(unsigned sides) const override {
        return (sides & ~short_cut->armed_bells()) != 0;
    }
    void arm(fabric::Side side, std::uint64_t bell, std::uint64_t batch) override {
        short_cut->arm(side, bell, batch);
    }
    void disarm(unsigned sides) override { short_cut->disarm_bells(sides); }

private:
    SegmentHold segment_;
};

}  // namespace

bool has_room_for_segment() {
    while (the_runtime->budgets.segments_left() <= 0) {
        if (!kept_segments::drop_oldest()) return false;
    }
    return true;
}

SegmentHold hold_new_segment(int fd, unsigned end, std::shared_ptr<fabric::shm::Peer> peer,
                             uid_t peer_user) {
    runtime::Budget::Share share;
    if (peer && has_room_for_segment()) share = the_runtime->budgets.take_segment();
    os::Mapping mapping = share ? fabric::shm::map_segment(fd) : os::Mapping{};
    if (!mapping) return nullptr;
    const auto user = static_cast<uid_t>(os::sys(SYS_geteuid));
    return SegmentHold{new (std::nothrow) HeldSegment{std::move(share), std::move(mapping),
                                                      std::move(peer), end, user, peer_user}};
}

std::unique_ptr<Path> open_shm_path(SegmentHold segment, const MeetingHost& host,
                                    const tcp::FourTuple& ends) {
    HeldSegment& held = *segment;
    held.accepted = host.accepted();
    held.service = held.accepted ? ends.local : ends.remote;
    held.charge_while_kept.set(0);
    std::unique_ptr<Path> path{new (std::nothrow) ShmPath{std::move(segment)}};
    if (!path) return nullptr;
    path->ends = ends;
    path->short_cut = new (std::nothrow) fabric::shm::ShmChannel{
        os::Mapping::view(held.mapping), held.end, held.peer, host.cookie(), the_runtime->bell()};
    path->channel.reset(path->short_cut);
    return path->channel ? std::move(path) : nullptr;
}

}  // namespace sdp
