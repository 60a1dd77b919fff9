// Both ends of a real shared-memory channel, in this process.
#pragma once

#include <array>

#include "fabric/shm/shm_channel.h"
#include "os/bell.h"
#include "test/sim/pair.h"

namespace sdp::sim {

class ShmPair final : public Pair {
public:
    // Without `may_copy`, the ends treat each other as different users.
    explicit ShmPair(bool may_copy = true);

    fabric::Channel& end(unsigned index) override { return *ends_.at(index); }
    [[nodiscard]] Bytes segment() const { return segment_; }
    // How much memory the segment takes up.
    [[nodiscard]] std::size_t resident_bytes() const;

private:
    os::Bell service_bell_;
    Bytes segment_;
    std::array<std::unique_ptr<fabric::shm::ShmChannel>, 2> ends_;
};

}  // namespace sdp::sim
