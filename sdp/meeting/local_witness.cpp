// Two kinds of random choice: when a send leaves an idle socket, and how many segments begin a send
// that has to queue.
#include "sdp/meeting/local_witness.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/resource.h>

#include <bit>

#include "os/random.h"
#include "sdp/kernel/send_room.h"

namespace sdp {
namespace {

// TCP itself delivers a send of this size in parts.
constexpr std::size_t large_send = 128 << 10;
constexpr std::size_t most_segments = 32;
constexpr Duration longest_hold = std::chrono::microseconds{100};

long preemptions() {
    rusage usage{};
    os::sys(SYS_getrusage, RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

}  // namespace

// `own` is from before the look, and is brought up to date.
bool LocalWitness::look(int fd, const OtherEndProbe& probe, tcp::Outflow& own) {
    const OtherEnd other = probe.look_up(ends_);
    const std::optional<tcp::Outflow> after = tcp::outflow(fd, we_connected_);
    if (!other.owned || !after) return false;
    return witness_.level({.acknowledged = std::exchange(own, *after).acknowledged,
                           .transmitted = after->transmitted,
                           .arrived = other.bytes_received,
                           .segments_astray = after->segments - other.segments_received});
}

// Within one host a segment arrives before the send returns. A twin that is driven by the same
// clock gets ahead while we hold back, and one that is driven by our bytes comes late.
long LocalWitness::send_at_random_time(int fd, tcp::Outflow own, const IoCursor& bytes,
                                       std::size_t most, int flags) {
    const OtherEndProbe probe{lent_probe()};
    const std::optional<std::uint32_t> coin = os::random_bits();
    const long preempted = preemptions();
    if ((coin.value_or(0) & 1U) != 0) {
        for (const Instant until = os::now() + round_time_; os::now() < until;) os::relax();
    }
    const bool level_before = look(fd, probe, own);
    const std::uint64_t before = own.transmitted;
    const Instant began = os::now();
    const long sent = tcp::send(fd, bytes, most, flags);
    // A send that Nagle's rule holds back would show nothing, and on one processor most are.
    if (own.acknowledged < before && (flags & MSG_MORE) == 0 &&
        tcp::option<int>(fd, IPPROTO_TCP, TCP_CORK) == 0) {
        tcp::push(fd);
    }
    const bool level_after = look(fd, probe, own);
    // Else a relay or a twin could have run in between, however slow it is.
    const bool undisturbed = preemptions() == preempted;
    // Another thread's turn would make every later hold far longer than a round that counts.
    if (undisturbed) round_time_ = std::min(os::now() - began, longest_hold);
    ++rounds_;
    if (!level_before || own.transmitted == before) return sent;
    if (!level_after) {
        witness_.start_anew();
    } else if (coin && undisturbed) {
        witness_.credit(1);
    }
    return sent;
}

// Segments of one byte, which MSG_EOR keeps apart for as long as they queue.
std::size_t LocalWitness::send_random_segments(int fd, const tcp::Outflow& own, IoCursor bytes,
                                               std::size_t most) {
    if (!witness_.takes_choice() || own.written < next_cut_) return 0;
    // Their overhead must not take much of the room that the program would have had.
    const std::size_t affordable = send_room::free_now(fd) / 8 / send_room::packet_overhead;
    const std::size_t range = std::bit_floor(std::min({most + 1, affordable, most_segments}));
    const std::optional<std::uint32_t> random = os::random_bits();
    if (range < 2 || !random) return 0;
    // A reader that waits gets a whole segment first, as it would on TCP.
    const std::size_t lead =
        own.written - own.transmitted < own.segment_size ? own.segment_size : 0;
    if (lead > 0) {
        const long sent = tcp::send(fd, bytes, lead, MSG_EOR);
        if (sent != static_cast<long>(lead)) return static_cast<std::size_t>(std::max(sent, 0L));
        bytes.advance(lead);
    }
    const std::size_t count = lead + *random % range;
    for (std::size_t done = lead; done < count; ++done) {
        if (tcp::send(fd, bytes, 1, MSG_EOR) != 1) return done;
        bytes.advance(1);
    }
    witness_.expect(own.written + count + 1, static_cast<unsigned>(std::countr_zero(range)));
    next_cut_ = own.written + large_send;
    ++rounds_;
    return count;
}

bool LocalWitness::leaves_it_to_candidate(int fd) {
    // On one processor, an end that alone does such work is preempted in nearly every round.
    if (turns_to_leave_ == 0 ||
        tcp::option<int>(fd, SOL_SOCKET, SO_INCOMING_CPU) == ::sched_getcpu())
        return false;
    const std::uint64_t received = tcp::bytes_received(fd).value_or(0);
    if (std::exchange(received_, received) == received) return false;
    --turns_to_leave_;
    return true;
}

long LocalWitness::send(int fd, const IoCursor& bytes, std::size_t most, int flags) {
    most = std::min(most, bytes.remaining());
    ++sends_;
    if (leaves_it_to_candidate(fd)) return tcp::send(fd, bytes, most, flags);
    std::optional<tcp::Outflow> own = tcp::outflow(fd, we_connected_);
    if (!own) return tcp::send(fd, bytes, most, flags);
    const std::uint64_t unsent = own->written - own->transmitted;
    if (unsent == 0 && most < large_send) return send_at_random_time(fd, *own, bytes, most, flags);
    if (witness_.has_choice_within(own->transmitted)) look(fd, OtherEndProbe{lent_probe()}, *own);
    // Nagle's rule and a cork hold back less than a segment, and that would have arrived whole.
    const bool may_cut = unsent >= own->segment_size || most >= large_send;
    const std::size_t cut = may_cut ? send_random_segments(fd, *own, bytes, most) : 0;
    return cut > 0 ? static_cast<long>(cut) : tcp::send(fd, bytes, most, flags);
}

}  // namespace sdp
