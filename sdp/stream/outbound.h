// The way of the bytes that we send, onto SDP and back. docs/architecture.md has the diagram.
#pragma once

#include "sdp/stream/scene.h"

namespace sdp::stream {

namespace out {

// `backlog` is what TCP still holds for the peer, and so is missing from the window.

struct OnTcp {
    Licence licence = Licence::none;
};
// On TCP by way of the source, at the pace of a witness on another host.
struct Held {
    std::size_t backlog = 0;
    bool proven = false;
};
struct OnSdp {
    std::size_t backlog = 0;
    std::size_t tcp_would_take = 0;  // which the window may fall short of
};
struct Replaying {
    bool then_fin = false;
    std::size_t marked = 0;  // how much of the mark has gone, or would have
};
struct HandedBack {
    bool fin_sent = false;
};

using State = std::variant<OnTcp, Held, OnSdp, Replaying, HandedBack>;

inline constexpr std::uint64_t transitions = arrows<State, OnTcp, Held, OnSdp, HandedBack> |
                                             arrows<State, Held, OnTcp, Replaying, HandedBack> |
                                             arrows<State, OnSdp, Replaying, HandedBack> |
                                             arrows<State, Replaying, HandedBack>;

}  // namespace out

class Outbound {
public:
    explicit Outbound(Scene& scene) : scene_{scene} {}

    template <class State>
    [[nodiscard]] bool is() const {
        return machine_.is<State>();
    }
    // Whether the kernel socket alone has the stream, so that any call on it is right.
    [[nodiscard]] bool in_kernel() const { return is<out::OnTcp>() || is<out::HandedBack>(); }
    [[nodiscard]] bool source_takes_sends() const { return is<out::OnSdp>() || is<out::Held>(); }
    // On SDP, with nothing before the seam left to wait for.
    [[nodiscard]] bool steady() const {
        return is<out::OnSdp>() && machine_.as<out::OnSdp>()->backlog == 0;
    }
    // The application has shut down its sending, and the FIN waits for the replay.
    [[nodiscard]] bool fin_deferred() const {
        return is<out::Replaying>() && machine_.as<out::Replaying>()->then_fin;
    }
    // The same, whether or not the FIN has gone.
    [[nodiscard]] bool shut() const {
        return fin_deferred() ||
               (is<out::HandedBack>() && machine_.as<out::HandedBack>()->fin_sent);
    }
    // What SIOCOUTQ must add to the kernel's answer.
    [[nodiscard]] std::size_t unsent() const;
    // Whether TCP would hold clearly more than a window of this size.
    [[nodiscard]] bool tcp_holds_more_than(std::size_t window) const {
        return is<out::OnSdp>() && machine_.as<out::OnSdp>()->tcp_would_take > window + window / 3;
    }
    [[nodiscard]] bool sound() const;

    void permit(Licence licence);
    // Moves on as far as it can go.
    void advance();
    void release(std::size_t count);
    void size_window();
    // After the source's stop, and an advance.
    // False if the stream must be reset instead: TCP was written to behind the library's back.
    bool stop(bool closing);
    void shut_down();
    // Leaves the rest of a replay where it lies, if the peer can read it there.
    void abandon_replay(bool resets_anyway);
    // Sees to it that the peer has bytes unread on TCP until it notices our stop, so that its death
    // before then is a reset. False if that cannot be done, or is not done yet.
    bool leave_bytes_unread();
    // The channel is gone.
    void end();

private:
    void enter(out::State next) { machine_.enter(next, scene_.effects.outbound_transitions); }
    [[nodiscard]] std::size_t* backlog();
    std::optional<std::size_t> take_over();
    void leave_tcp(Licence licence);
    [[nodiscard]] bool overtaken();
    [[nodiscard]] std::size_t assured_room();
    long send_once(ConstBytes bytes, bool more_follow);
    long send_mark();
    long send_to_tcp(std::size_t most);
    void replay();
    void finish(bool fin);

    Scene& scene_;
    Machine<out::State, out::transitions> machine_;
};

}  // namespace sdp::stream
