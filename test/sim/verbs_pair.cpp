// Dials this host's own address on an RDMA device.
#include "test/sim/verbs_pair.h"

#include <arpa/inet.h>
#include <poll.h>

#include <cstdlib>

namespace sdp::sim {
namespace {

namespace verbs = fabric::verbs;
using namespace std::chrono_literals;
using State = verbs::Connector::State;

}  // namespace

// Below the ports that the kernel hands out.
verbs::Address next_rdma_address() {
    static unsigned uses = 0;
    verbs::Address address{};
    if (inet_pton(AF_INET, rdma_address(), &address.v4.sin_addr) == 1) {
        address.v4.sin_family = AF_INET;
    } else {
        expect(inet_pton(AF_INET6, rdma_address(), &address.v6.sin6_addr) == 1,
               "SDP_TEST_RDMA_ADDRESS is not an IP address");
        address.v6.sin6_family = AF_INET6;
    }
    address.v4.sin_port = htons(static_cast<std::uint16_t>(20'000 + uses++ % 10'000));
    return address;
}

const char* rdma_address() {
    const char* address = std::getenv("SDP_TEST_RDMA_ADDRESS");
    return address != nullptr ? address : std::getenv("LAB_ADDRESS");
}

std::vector<std::uint32_t> await_rdma_events(Duration longest) {
    pollfd hub{.fd = verbs::Hub::get().fd(), .events = POLLIN, .revents = 0};
    const timespec time = os::to_timespec(longest);
    ::ppoll(&hub, 1, &time, nullptr);
    std::vector<std::uint32_t> cookies(16);
    cookies.resize(verbs::Hub::get().dispatch(cookies).size());
    return cookies;
}

verbs::Options prepared(verbs::Options options) {
    expect(verbs::Hub::open() == verbs::Failure::none &&
               verbs::Hub::get().prepare(next_rdma_address(), options.line) == verbs::Failure::none,
           "RDMA is not available");
    return options;
}

VerbsPair::VerbsPair(verbs::Options options) {
    options = prepared(options);
    verbs::Options second = options;
    ++second.cookie;
    const Instant deadline = os::now() + 30s;
    while (!ends_[0]) {
        std::array<verbs::Connector, 2> connectors{verbs::Connector{options},
                                                   verbs::Connector{second}};
        const verbs::Address address = next_rdma_address();
        connectors[1].listen(address);
        while (connectors[1].busy()) await_rdma_events(100ms);
        connectors[0].dial(address, address, {});
        for (;; await_rdma_events(100ms)) {
            expect(os::now() < deadline, "the RDMA connection was not set up in time");
            if (connectors[1].step() == State::requested) connectors[1].accept({});
            const std::array states{connectors[0].step(), connectors[1].step()};
            if (states == std::array{State::connected, State::connected}) {
                ends_ = {connectors[0].take(), connectors[1].take()};
                break;
            }
            if (std::ranges::count(states, State::failed) == 0) continue;
            // iWARP shares its ports with TCP, so another pair of them may be needed.
            expect(connectors[states[1] == State::failed ? 1 : 0].failure() ==
                       verbs::Failure::port_busy,
                   "cannot connect over RDMA; check the address and 'ulimit -l'");
            break;
        }
    }
}

std::unique_ptr<Pair> connect_verbs(std::uint64_t seed) {
    return std::make_unique<VerbsPair>(verbs::Options{.relaxed_ordering = seed % 2 == 0});
}

}  // namespace sdp::sim
