// The exact stream, or a prefix of it and a reset that has a cause.
#include "test/stream/oracle.h"

#include <cerrno>
#include <vector>

#include "test/sim/pair.h"
#include "test/sim/random.h"

namespace sdp::sim {
namespace {

constexpr std::size_t most_shift = 1 << 16;
constexpr std::size_t share = Oracle::longest_stream + most_shift;

// Shifted for each seed, so that bytes which an earlier run left in the segment do not fit.
ConstBytes stream_of(unsigned end, std::uint64_t seed) {
    static const std::vector<std::byte> noise = [] {
        std::vector<std::byte> bytes(2 * share);
        Random{0}.fill(bytes);
        return bytes;
    }();
    return ConstBytes{noise}.subspan(end * share + seed % most_shift, Oracle::longest_stream);
}

}  // namespace

Oracle::Oracle(bool on_rdma, std::uint64_t seed) : on_rdma_{on_rdma} {
    for (const unsigned end : {0U, 1U}) ends_[end].stream = stream_of(end, seed);
}

ConstBytes Oracle::begin_send(unsigned end, std::size_t size) {
    End& writer = ends_[end];
    writer.offered = std::max(writer.offered, writer.accepted + size);
    return writer.stream.subspan(writer.accepted, size);
}

void Oracle::end_send(unsigned end, long result) {
    End& writer = ends_[end];
    const End& reader = ends_[1 - end];
    if (result > 0) writer.accepted += static_cast<std::size_t>(result);
    if (!was_reset_) {
        expect(reader.read <= writer.accepted, "bytes arrived that no send counted");
        // A reader that has closed on an advertisement resets, though it is withdrawn later.
        if (!reader.facts.leaving) writer.offered = writer.accepted;
    }
    expect(!reader.saw_clean_end || reader.read >= writer.accepted || was_reset_,
           "a send was accepted beyond the end-of-file");
    if (result == -EPIPE && writer.facts.shut_writing) return;
    if (result < 0) judge_error(end, result);
}

void Oracle::end_receive(unsigned end, long result, ConstBytes buffer, bool peek) {
    End& reader = ends_[end];
    const End& writer = ends_[1 - end];
    if (result < 0) return judge_error(end, result);
    if (result == 0) {
        // TCP too gives end-of-file in these cases, with bytes missing.
        if (reader.facts.shut_reading || reader.saw_error) return;
        expect(writer.facts.shut_writing || writer.facts.leaving, "end-of-file from an open peer");
        expect(reader.read >= writer.accepted, "a clean end-of-file, with bytes missing");
        reader.saw_clean_end = true;
        return;
    }
    const auto count = static_cast<std::size_t>(result);
    expect(!reader.saw_clean_end, "bytes came after the end-of-file");
    expect(reader.read + count <= writer.offered, "more was read than was sent");
    expect(buffer.empty() || std::memcmp(buffer.data(), &writer.stream[reader.read], count) == 0,
           "the bytes that were read are not those that were sent");
    if (peek) return;
    reader.read += count;
    if (reader.facts.shut_reading && reader.facts.shut_writing) reader.read_when_shut = true;
}

void Oracle::judge_error(unsigned end, long error) {
    if (error == -EAGAIN || error == -EINTR) return;
    expect(error == -ECONNRESET || error == -EPIPE, "a call gave an error that TCP would not");
    expect(was_reset_, "a call failed, though nothing has reset the connection");
    if (error == -ECONNRESET) ends_[end].saw_error = true;
}

void Oracle::judge_count(unsigned end, std::size_t unread) const {
    expect(ends_[end].read + unread <= ends_[1 - end].offered, "FIONREAD counts unsent bytes");
}

bool Oracle::tcp_would_reset() const {
    const auto refuses_bytes = [this](unsigned end) {
        // A socket that is shut both ways takes a replay for new bytes, though they were read.
        if (ends_[end].read_when_shut) return true;
        const Facts& facts = ends_[end].facts;
        return (facts.leaving || (facts.shut_reading && facts.shut_writing)) &&
               ends_[1 - end].offered > ends_[end].read;
    };
    return refuses_bytes(0) || refuses_bytes(1);
}

// These are the resets that docs/compatibility.md, architecture.md and rdma.md list.
bool Oracle::stream_may_give_up(unsigned end) const {
    const Facts& own = ends_[end].facts;
    const Facts& peer = ends_[1 - end].facts;
    if (own.told_to_reset) return true;
    if (own.overdue && (long_stop_ || own.replay_stuck)) return true;
    // An idle peer cannot be told of a silent failure while the socket is to stay open.
    if (on_rdma_)
        return peer.killed || (own.overdue && (peer.unaware_of_failure || peer.replay_stuck));
    const bool leftovers = peer.killed || (peer.replay_stuck && (peer.leaving || peer.overdue));
    return leftovers && own.handed_on && ends_[1 - end].offered > ends_[end].read;
}

void Oracle::judge_reset(unsigned end, ResetCause cause) {
    if (std::exchange(was_reset_, true) || tcp_would_reset()) return;
    const Facts& own = ends_[end].facts;
    // That is what a filler is for.
    if (cause == ResetCause::unread_bytes && own.killed && ends_[1 - end].facts.sent_filler) return;
    // A mark that finds its reader gone.
    if (cause == ResetCause::unread_bytes && on_rdma_ && (own.killed || own.overdue)) return;
    expect(cause != ResetCause::unread_bytes, "a reset for unread bytes, though all were read");
    expect(cause != ResetCause::guard || (on_rdma_ ? own.killed : own.killed_in_replay),
           "the socket was still guarded when it was closed");
    expect(cause != ResetCause::stream || stream_may_give_up(end),
           "the stream reset a connection that TCP would have kept");
}

}  // namespace sdp::sim
