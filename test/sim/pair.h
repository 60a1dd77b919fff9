// Two connected channels in one process, and the list of fabrics that can make such a pair.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "fabric/channel.h"

namespace sdp::sim {

// A broken promise. Whoever notices it throws.
struct Violation : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void expect(bool holds, const char* otherwise) {
    if (!holds) throw Violation{otherwise};
}

class Pair {
public:
    virtual ~Pair() = default;

    // `index` is 0 or 1.
    virtual fabric::Channel& end(unsigned index) = 0;
    // Lets a simulated fabric do one thing. False if it has nothing to do.
    virtual bool step() { return false; }
    // True if things arrive by themselves, some time later. The driver then polls has_news() of
    // both ends, in real time, before it concludes that nothing will.
    [[nodiscard]] virtual bool runs_by_itself() const { return false; }
};

struct Fabric {
    std::string name;
    std::unique_ptr<Pair> (*connect)(std::uint64_t seed) = nullptr;
    unsigned random_runs = 0;
};

// SDP_TEST_FABRIC narrows the list to one name.
std::vector<Fabric> available_fabrics();

std::unique_ptr<Pair> connect_simulated(std::uint64_t seed);
std::unique_ptr<Pair> connect_shm(std::uint64_t seed);
// This host's address on an RDMA device: SDP_TEST_RDMA_ADDRESS, or the lab's. Null if there is
// none.
const char* rdma_address();
std::unique_ptr<Pair> connect_verbs(std::uint64_t seed);

}  // namespace sdp::sim
