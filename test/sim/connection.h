// Two endpoints that have offloaded both directions, for tests that make each call themselves.
#pragma once

#include <array>

#include "test/sim/pair.h"
#include "transfer/endpoint.h"

namespace sdp::sim {

// A call with one buffer of its own.
template <class Call>
struct OwnCall {
    OwnCall(std::size_t size, bool may_wait) : buffer(size), part{buffer.data(), size} {
        call.bytes = {&part, size};
        call.may_wait = may_wait;
    }
    OwnCall(const OwnCall&) = delete;
    OwnCall& operator=(const OwnCall&) = delete;

    [[nodiscard]] std::size_t moved() const { return buffer.size() - call.bytes.remaining(); }

    std::vector<std::byte> buffer;
    iovec part;
    Call call;
};
using OwnSend = OwnCall<transfer::SendCall>;
using OwnReceive = OwnCall<transfer::ReceiveCall>;

class Connection {
public:
    explicit Connection(Pair& pair, config::Mode mode = config::Mode::automatic);

    transfer::Endpoint& operator[](unsigned index) { return index == 0 ? first_ : second_; }
    // Lets all that is under way arrive.
    void flush();
    // Calls that may not wait. Each gives the number of bytes moved.
    std::size_t send(unsigned from, ConstBytes bytes);
    std::size_t receive(unsigned at, Bytes bytes);

private:
    Pair& pair_;
    transfer::Endpoint first_;
    transfer::Endpoint second_;
};

transfer::Policy policy_for(config::Mode mode);

}  // namespace sdp::sim
