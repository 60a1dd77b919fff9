// What the tests of the verbs fabric share.
#pragma once

#include <algorithm>
#include <thread>

#include "test/sim/verbs_pair.h"
#include "test/support/catch.h"

namespace sdp::verbs_steps {

using namespace std::chrono_literals;
using fabric::Access;
using fabric::Channel;
using Status = fabric::Completion::Status;

template <class Condition>
bool eventually(Condition holds) {
    for (const Instant deadline = os::now() + 30s; !holds(); std::this_thread::yield()) {
        if (os::now() >= deadline) return false;
    }
    return true;
}

inline bool cookie_comes(std::uint32_t cookie, Duration longest) {
    for (const Instant deadline = os::now() + longest; os::now() < deadline;) {
        if (std::ranges::count(sim::await_rdma_events(deadline - os::now()), cookie) > 0)
            return true;
    }
    return false;
}

inline bool try_send(Channel& channel, std::size_t header, std::size_t payload, std::byte filling) {
    const Bytes space = channel.reserve(header, payload);
    if (space.empty()) return false;
    std::ranges::fill(space, filling);
    channel.post(header, payload, fabric::readers);
    return true;
}

// Returns how the peer's Read or Write of the whole region ended.
inline Status reach(Channel& peer, const fabric::Region& region, Access access, Bytes local) {
    if (access == Access::remote_read) {
        peer.start_read(region, 0, local, false);
    } else {
        peer.start_write(region, local, false);
    }
    Status status = Status::pending;
    REQUIRE(eventually([&] {
        sim::await_rdma_events({});
        peer.receive();
        status = (access == Access::remote_read ? peer.poll_read() : peer.poll_write()).status;
        return status != Status::pending;
    }));
    return status;
}

// Whether a message from end 0 reaches end 1.
inline bool carries(sim::VerbsPair& pair, std::size_t size = 32) {
    if (!try_send(pair.end(0), 0, size, std::byte{9})) return false;
    fabric::Message message;
    if (!eventually([&] { return !(message = pair.end(1).receive()).bytes.empty(); })) return false;
    const auto right = static_cast<std::size_t>(std::ranges::count(message.bytes, std::byte{9}));
    pair.end(1).release();
    return right == size;
}

inline bool breaks(Channel& channel) {
    return eventually([&] {
        sim::await_rdma_events(1ms);
        return channel.receive().bytes.empty() && channel.broken();
    });
}

}  // namespace sdp::verbs_steps
