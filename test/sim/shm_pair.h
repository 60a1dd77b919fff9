// Both ends of a real shared-memory channel, in this process.
#pragma once

#include <unistd.h>

#include <array>

#include "fabric/shm/shm_channel.h"
#include "os/bell.h"
#include "test/sim/pair.h"
#include "transfer/endpoint.h"

namespace sdp::sim {

class ShmPair final : public Pair {
public:
    // Remote reads and writes go to the process `copy_target`.
    explicit ShmPair(pid_t copy_target = ::getpid());

    fabric::Channel& end(unsigned index) override { return *ends_.at(index); }
    [[nodiscard]] Bytes segment() const { return segment_; }
    // Undoes any damage to the names of bells, so that only this pair's own is ever rung.
    void restore_bells();
    // How much memory the segment takes up.
    [[nodiscard]] std::size_t resident_bytes() const;

private:
    os::Bell service_bell_;
    Bytes segment_;
    std::array<std::unique_ptr<fabric::shm::ShmChannel>, 2> ends_;
};

// The endpoint's quick calls, if its channel is on shared memory. They move the cursor.
bool send_quickly(transfer::Endpoint& endpoint, fabric::Channel& channel, IoCursor& bytes);
bool receive_quickly(transfer::Endpoint& endpoint, fabric::Channel& channel, IoCursor& bytes);

}  // namespace sdp::sim
