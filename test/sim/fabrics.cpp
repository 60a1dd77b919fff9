// The fabrics on which the conformance suite runs.
#include <cstdlib>

#include "test/sim/pair.h"

namespace sdp::sim {

std::vector<Fabric> available_fabrics() {
    std::vector<Fabric> fabrics;
    fabrics.push_back({"sim", connect_simulated, 10'000});
    fabrics.push_back({"shm", connect_shm, 10'000});
    if (rdma_address() != nullptr) fabrics.push_back({"verbs", connect_verbs, 200});

    if (const char* only = std::getenv("SDP_TEST_FABRIC")) {
        std::erase_if(fabrics, [only](const Fabric& fabric) { return fabric.name != only; });
        expect(!fabrics.empty(), "SDP_TEST_FABRIC names no fabric that is available");
    }
    return fabrics;
}

}  // namespace sdp::sim
