// Both ends of a real RDMA connection, in this process.
#pragma once

#include <array>

#include "fabric/verbs/connector.h"
#include "test/sim/pair.h"

namespace sdp::sim {

// The ends' cookies are `options.cookie` and the next. End 0 dials.
class VerbsPair final : public Pair {
public:
    explicit VerbsPair(fabric::verbs::Options options = {});

    fabric::verbs::VerbsChannel& end(unsigned index) override { return *ends_.at(index); }
    [[nodiscard]] bool runs_by_itself() const override { return true; }
    void destroy(unsigned index) { ends_.at(index).reset(); }

private:
    std::array<std::unique_ptr<fabric::verbs::VerbsChannel>, 2> ends_;
};

// This host's address on the device, with a port that was not used lately.
fabric::verbs::Address next_rdma_address();
// With the hub open, and a line.
fabric::verbs::Options prepared(fabric::verbs::Options options);
// Sleeps until the hub has events, or for `longest`. Returns their cookies.
std::vector<std::uint32_t> await_rdma_events(Duration longest);

}  // namespace sdp::sim
