// Both ends of a real RDMA connection, in this process.
#pragma once

#include <array>

#include "fabric/verbs/verbs_channel.h"
#include "test/sim/pair.h"

namespace sdp::sim {

// Each end's cookie is its index.
class VerbsPair final : public Pair {
public:
    explicit VerbsPair(bool relaxed_ordering = true);

    fabric::verbs::VerbsChannel& end(unsigned index) override { return *ends_.at(index); }
    [[nodiscard]] bool runs_by_itself() const override { return true; }
    void destroy(unsigned index) { ends_.at(index).reset(); }

private:
    std::array<std::unique_ptr<fabric::verbs::VerbsChannel>, 2> ends_;
};

// Sleeps until the hub has events, or for `longest`. Returns their cookies.
std::vector<std::uint64_t> await_rdma_events(Duration longest);

}  // namespace sdp::sim
