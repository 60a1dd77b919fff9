// Several threads and children write to one socket at once, and several read from its peer.
#include <algorithm>
#include <list>
#include <vector>

#include "test/socket/scenarios/differential/steps.h"

namespace differential {
namespace {

// The order in which the writers' bytes mix is open, so these are no part of the checked stream.
// A byte holds its writer's number, and below that its place among that writer's bytes.
constexpr std::size_t most_members = 3;
constexpr unsigned place_bits = 6;
constexpr unsigned count_bits = 20;

unsigned char byte_of(std::size_t writer, std::size_t place) {
    return static_cast<unsigned char>(writer << place_bits | place % 61);
}

long write_share(int fd, std::size_t writer, std::size_t total, std::size_t piece, bool polls) {
    std::vector<unsigned char> bytes(total);
    unsigned char* const data = bytes.data();
    for (std::size_t place = 0; place < total; ++place) data[place] = byte_of(writer, place);
    for (std::size_t done = 0; done < total;) {
        if (polls) await(fd, POLLOUT);
        const long sent =
            ::send(fd, data + done, std::min(piece, total - done), polls ? MSG_DONTWAIT : 0);
        CHECK(sent > 0 || (polls && errno == EAGAIN));
        done += static_cast<std::size_t>(std::max(sent, 0L));
    }
    return 0;
}

// Gives how many bytes it had from each writer, packed. Only a reader that is alone sees them all,
// and so can check their order.
long read_share(int fd, std::size_t total, std::size_t piece, bool polls, bool alone) {
    std::size_t counts[1U << (8 - place_bits)]{};
    auto* data = reinterpret_cast<unsigned char*>(scratch(piece));
    for (std::size_t done = 0; done < total;) {
        if (polls) await(fd, POLLIN);
        const long got = ::recv(fd, data, std::min(piece, total - done), polls ? MSG_DONTWAIT : 0);
        CHECK(got > 0 || (got < 0 && polls && errno == EAGAIN));
        for (long i = 0; i < got; ++i, ++done) {
            const std::size_t writer = data[i] >> place_bits;
            CHECK(!alone || data[i] == byte_of(writer, counts[writer]));
            ++counts[writer];
        }
    }
    return static_cast<long>(counts[0] | counts[1] << count_bits | counts[2] << 2 * count_bits);
}

}  // namespace

void crowd(Run& run, Side& side) {
    Side& peer = run.peer_of(side);
    if (side.finished) return;
    take_all(run, peer);
    const std::size_t writers = 1 + run.random.below(most_members);
    const std::size_t readers = 1 + run.random.below(most_members);
    const std::size_t share = 6 * run.random.size(14);
    const auto some_piece = [&] { return share / run.random.size(4) + 1; };
    std::list<Background> reading;
    std::list<Background> writing;
    for (std::size_t i = 0; i < readers; ++i) {
        const Call call = [=, &peer, piece = some_piece(), polls = run.one_in(3)] {
            return read_share(peer.end.fd, share * writers / readers, piece, polls, readers == 1);
        };
        reading.emplace_back(run, peer, Background::some_place(run, 6), call);
    }
    for (std::size_t i = 0; i < writers; ++i) {
        const Call call = [=, &side, piece = some_piece(), polls = run.one_in(3)] {
            return write_share(side.end.fd, i, share, piece, polls);
        };
        writing.emplace_back(run, side, Background::some_place(run, 6), call);
    }
    if (run.one_in(3)) disturb(run, run.one_in(2) ? side : peer);
    for (Background& writer : writing) writer.finish();
    long counts = 0;
    for (Background& reader : reading) counts += reader.finish();
    for (std::size_t i = 0; i < writers; ++i, counts >>= count_bits) {
        CHECK(static_cast<std::size_t>(counts) % (1U << count_bits) == share);
    }
    run.tell(peer, "bytes from each of a crowd", static_cast<long>(share));
    run.act(side, [&] { await(side.end.fd, POLLOUT); });
}

}  // namespace differential
