// What the two directions of a stream share.
#pragma once

#include <cassert>

#include "sdp/stream/events.h"
#include "sdp/stream/kernel_socket.h"
#include "transfer/endpoint.h"

namespace sdp::stream {

struct Scene {
    KernelSocket& socket;
    bool tcp_ended = false;  // the kernel socket has seen a FIN, an error or SHUT_RD
    bool peer_gone = false;  // nobody reads the channel any more
    // Why the stream cannot go on. It is reset before the step ends.
    Reason failure = Reason::none;
    Effects effects{};
    transfer::Endpoint endpoint;

    [[nodiscard]] bool channel_failed() const { return endpoint.fault() != transfer::Fault::none; }
    void wake(fabric::Side side) { effects.wake |= side; }
    void fail(Reason reason) {
        if (failure == Reason::none) failure = reason;
    }
    void fail_over() {
        const transfer::Sink& sink = endpoint.sink();
        const transfer::Source& source = endpoint.source();
        if ((sink.seam() && !sink.stopped()) || (source.opened() && !source.stopped()))
            effects.failed_over = true;
        // Calls may be waiting for their buffers, and no change of state need follow.
        if (!sink.settled() || !source.replay_ready()) wake(fabric::both_sides);
        if (!endpoint.fail_over()) fail(Reason::no_resources);
    }
};

// One state at a time, and only the changes that `allowed` has a bit for.
template <class Variant, std::uint64_t allowed>
class Machine {
public:
    template <class State>
    [[nodiscard]] bool is() const {
        return std::holds_alternative<State>(state_);
    }
    // Null in any other state.
    template <class State>
    [[nodiscard]] State* as() {
        return std::get_if<State>(&state_);
    }
    template <class State>
    [[nodiscard]] const State* as() const {
        return std::get_if<State>(&state_);
    }

    void enter(Variant next, std::uint64_t& transitions) {
        const std::uint64_t change = transition(state_.index(), next.index());
        assert(next.index() == state_.index() || (change & allowed) != 0);
        if (next.index() != state_.index()) transitions |= change;
        state_ = next;
    }

private:
    Variant state_;
};

// The bits for the changes from one state to each of some others.
template <class Variant, class From, class... To>
inline constexpr std::uint64_t arrows =
    (transition(Variant{From{}}.index(), Variant{To{}}.index()) | ...);

}  // namespace sdp::stream
