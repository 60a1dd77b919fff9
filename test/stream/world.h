// All that the two ends of one run share.
#pragma once

#include "test/stream/fake_socket.h"
#include "test/stream/medium.h"
#include "transfer/chooser.h"

namespace sdp::sim {

// The changes of state that have been seen, as stream::transition() numbers them.
struct Coverage {
    std::uint64_t inbound = 0, outbound = 0;
    std::uint64_t fabric_failures = 0, failovers = 0;  // the latter in mid-stream, for each end
};

struct World {
    World(std::uint64_t seed, bool tracing, Coverage& seen)
        : random{seed},
          on_rdma{random.one_in(2)},
          instant_tcp{!on_rdma && random.one_in(3)},
          scheduler{random, tracing},
          oracle{on_rdma, seed},
          sockets{FakeSocket{0, random, scheduler, oracle, instant_tcp},
                  FakeSocket{1, random, scheduler, oracle, instant_tcp}},
          medium{(on_rdma ? make_rdma_medium : make_shm_medium)(random, scheduler)},
          coverage{seen} {
        sockets[0].connect(sockets[1]);
        sockets[1].connect(sockets[0]);
    }

    Random random;
    const bool on_rdma;
    const bool instant_tcp;
    Scheduler scheduler;
    Oracle oracle;
    std::array<FakeSocket, 2> sockets;
    std::unique_ptr<Medium> medium;
    Coverage& coverage;
};

// Throws a Violation if the run breaks a promise.
void run_seed(std::uint64_t seed, bool tracing, Coverage& coverage);

}  // namespace sdp::sim
