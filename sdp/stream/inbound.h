// The way of the bytes that we receive, onto SDP and back. docs/architecture.md has the diagram.
#pragma once

#include "sdp/stream/scene.h"

namespace sdp::stream {

namespace in {

// `tcp_read` is how far the application has read TCP, in the whole stream.

struct OnTcp {
    bool may_invite = false;
};
// On TCP until the source says where the seam is.
struct Invited {
    std::uint64_t tcp_read = 0;
};
// Once TCP has been read up to the seam.
struct OnSdp {
    std::uint64_t tcp_read = 0, seam = 0;
    bool stops_once_read = false;
    std::uint64_t reported = 0;  // how far poll has found the channel readable, from the seam
    bool doubts = false;         // TCP has bytes behind the seam, and the peer has been asked why
    bool then_shut = false;      // as in Resuming
};
// On TCP again, while the source replays.
struct Draining {
    enum class Awaits : std::uint8_t {
        replay,           // the source stopped, and we could read leftovers in its place
        replay_for_heir,  // we stopped, for a reader who could not
        nothing,          // only the sink's own end
    };
    std::uint64_t tcp_read = 0;
    Awaits awaits = Awaits::replay;
    bool promised = false;  // bytes that poll has reported are on their way by TCP
    bool filler = false;    // TCP's next byte is one
};
// TCP goes on with a mark, or with bytes that the application has had. Nobody may read those.
struct Resuming {
    transfer::ResumeMark::Text mark{};
    std::size_t mark_read = 0;
    std::optional<std::uint64_t> to_drop{};  // known once the mark is whole, or there is none
    bool promised = false;
    bool then_shut = false;  // for reading: if the kernel knew, their arrival could reset
    bool forsaken = false;   // by the last close
};
// TCP has ended short, and the rest is read where it lies.
struct Leftovers {};
struct HandedBack {
    bool promised = false;
};

using State = std::variant<OnTcp, Invited, OnSdp, Draining, Resuming, Leftovers, HandedBack>;

inline constexpr std::uint64_t transitions =
    arrows<State, OnTcp, Invited, Draining, HandedBack> |
    arrows<State, Invited, OnSdp, Draining, HandedBack> |
    arrows<State, OnSdp, Draining, Resuming, HandedBack> | arrows<State, Resuming, HandedBack> |
    arrows<State, Draining, Leftovers, HandedBack> | arrows<State, Leftovers, Draining, HandedBack>;

}  // namespace in

class Inbound {
public:
    explicit Inbound(Scene& scene) : scene_{scene} {}

    template <class State>
    [[nodiscard]] bool is() const {
        return machine_.is<State>();
    }
    // Whether the kernel socket alone has the stream, so that any call on it is right.
    [[nodiscard]] bool in_kernel() const {
        const auto* state = machine_.as<in::HandedBack>();
        return state != nullptr ? !state->promised : is<in::OnTcp>();
    }
    [[nodiscard]] bool reads_channel() const { return tcp_left() == 0; }
    // How much may be read from TCP now.
    [[nodiscard]] std::uint64_t tcp_left() const {
        const auto* state = machine_.as<in::OnSdp>();
        return state != nullptr ? state->seam - state->tcp_read : UINT64_MAX;
    }
    [[nodiscard]] bool awaits_replay_for_heir() const;
    // Whether the source has yet to notice our stop, and would send a plain FIN if it were killed.
    [[nodiscard]] bool replay_could_vanish() const;
    [[nodiscard]] bool expects_filler() const {
        return is<in::Draining>() && machine_.as<in::Draining>()->filler;
    }
    // The application has shut down its reading, and the kernel must not know yet.
    [[nodiscard]] bool shut_deferred() const {
        if (const auto* state = machine_.as<in::OnSdp>()) return state->then_shut;
        return is<in::Resuming>() && machine_.as<in::Resuming>()->then_shut;
    }
    [[nodiscard]] bool forsaken() const {
        return is<in::Resuming>() && machine_.as<in::Resuming>()->forsaken;
    }
    // What only the channel has. `in_tcp` is what TCP holds unread.
    [[nodiscard]] std::size_t unread_in_channel(std::size_t in_tcp = 0) const;
    // What a read could get now, with those.
    [[nodiscard]] std::size_t readable(std::size_t in_tcp) const;
    [[nodiscard]] bool sound() const;

    void permit();
    // Moves on as far as it can go.
    void advance(bool fin_sent);
    void stop(Cause cause, bool fin_sent);
    // The same, as soon as the channel holds nothing unread.
    void stop_once_read(bool fin_sent);
    // Gives the stream up to the heir.
    void stop_awaiting_replay();
    // Unless the replay could still vanish.
    void stop_awaiting_replay_if_safe();
    // Before SHUT_RD, after which a filler or a mark could reset the connection. A filler may be
    // expected already.
    void shut_down(bool fin_sent);
    // TCP has more than lies before the seam, although no stop was heard of.
    void on_bytes_behind_seam();
    // False if it has not come yet.
    bool drop_filler();
    void count_tcp_read(std::size_t count);
    // A read of TCP gave end-of-file or an error.
    void reach_tcp_end(bool fin_sent);
    // Poll reports what the channel holds.
    void promise();
    // True once when bytes that were readable are on their way by TCP.
    bool take_promise();
    // The channel is gone.
    void end() {
        if (!is<in::HandedBack>()) leave(in::HandedBack{});
    }

private:
    void enter(in::State next) { machine_.enter(next, scene_.effects.inbound_transitions); }
    [[nodiscard]] std::uint64_t tcp_read() const;
    [[nodiscard]] bool source_left_bytes() const;
    [[nodiscard]] bool leftovers_follow(std::size_t in_tcp) const;
    void invite();
    void welcome_filler();
    void refuse_filler();
    void stop_sink(Cause cause, bool fin_sent);
    void drain(in::Draining next);
    // For a state in which the kernel may know of a shutdown.
    void leave(in::State next);
    void resume();
    void read_mark(in::Resuming& state);

    Scene& scene_;
    Machine<in::State, in::transitions> machine_;
};

}  // namespace sdp::stream
