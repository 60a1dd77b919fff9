// Greets, invites and opens.
#include "test/sim/connection.h"

namespace sdp::sim {

transfer::Policy policy_for(config::Mode mode) {
    transfer::Policy policy;
    policy.mode = mode;
    return policy;
}

Connection::Connection(Pair& pair, config::Mode mode)
    : pair_{pair},
      first_{pair.end(0), policy_for(mode), true, transfer::max_window},
      second_{pair.end(1), policy_for(mode), false, transfer::max_window} {
    for (transfer::Endpoint* end : {&first_, &second_}) end->sink().invite();
    flush();
    for (transfer::Endpoint* end : {&first_, &second_}) {
        expect(end->source().invited(), "the invitation did not arrive");
        end->source().open(0);
        end->source().set_window(transfer::max_window);
    }
    flush();
}

void Connection::flush() {
    for (bool busy = true; busy;) {
        const std::uint32_t before = first_.events() + second_.events();
        first_.poll();
        second_.poll();
        busy = pair_.step() || first_.events() + second_.events() != before;
    }
}

std::size_t Connection::send(unsigned from, ConstBytes bytes) {
    const iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
    transfer::SendCall call{.bytes = {&part, bytes.size()}};
    (*this)[from].send(call, {});
    while (!(*this)[from].source().settle(call)) flush();
    return bytes.size() - call.bytes.remaining();
}

std::size_t Connection::receive(unsigned at, Bytes bytes) {
    const iovec part{bytes.data(), bytes.size()};
    transfer::ReceiveCall call{.bytes = {&part, bytes.size()}};
    (*this)[at].receive(call);
    while (!(*this)[at].sink().settle(call)) flush();
    return bytes.size() - call.bytes.remaining();
}

}  // namespace sdp::sim
