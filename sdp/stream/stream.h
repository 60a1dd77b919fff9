// One end of a connection for as long as it has a channel: both directions' way onto SDP and back.
// It decides, and its owner acts. It has no system call, lock, thread or clock, and never waits.
#pragma once

#include "sdp/stream/calls.h"
#include "sdp/stream/inbound.h"
#include "sdp/stream/outbound.h"

namespace sdp::stream {

struct Setup {
    transfer::Policy policy;
    bool speaks_first = false;
    std::uint64_t receive_buffer = 0;  // of our kernel socket
    Reason if_channel_fails = Reason::none;
};

class Stream {
public:
    Stream(fabric::Channel& channel, KernelSocket& socket, const Setup& setup);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;

    // Takes the event in, and moves both directions on as far as they can go.
    [[nodiscard]] Effects step(const Event& event);

    // --- The application's calls (calls.cpp) ---
    // Each takes News in by itself. take_effects() must follow.

    // `now` matters only if the source needs_time() for the call.
    Attempt send(Write& write, Instant now);
    Attempt receive(Read& read);
    // A send whose bytes `fill` puts into shared memory itself. It gives their count, or 0 if the
    // call must be an ordinary send.
    template <class Fill>
    std::size_t send_filled(std::size_t most, Fill fill) {
        scene_.endpoint.poll();
        if (!steady()) advance();
        const bool in_place = outbound_.is<out::OnSdp>() && !scene_.tcp_ended &&
                              scene_.endpoint.custody().outlives_source();
        return in_place ? scene_.endpoint.source().send_filled(most, fill) : 0;
    }
    // One try at getting a lent buffer back.
    bool settle(Write& write);
    bool settle(Read& read);
    // A send has found no room: edge-triggered watchers must hear when there is.
    void note_refusal() { ++refusals_; }
    // `low_mark` is SO_RCVLOWAT.
    Readiness readiness(std::uint32_t wanted, std::size_t low_mark = 1);
    // FIONREAD's answer. `in_tcp` is the kernel's, taken before this call, so that bytes which are
    // replayed meanwhile do not count twice.
    std::size_t unread(std::size_t in_tcp);
    [[nodiscard]] bool has_effects() const { return scene_.effects != Effects{}; }
    [[nodiscard]] Effects take_effects() {
        scene_.endpoint.custody().announce_stops(false);
        return std::exchange(scene_.effects, {});
    }

    // --- Where it stands ---

    [[nodiscard]] const Inbound& inbound() const { return inbound_; }
    [[nodiscard]] const Outbound& outbound() const { return outbound_; }
    transfer::Endpoint& endpoint() { return scene_.endpoint; }
    [[nodiscard]] bool tcp_ended() const { return scene_.tcp_ended; }
    // Both directions are on SDP, and nothing is under way but the application's bytes.
    [[nodiscard]] bool steady() const {
        const transfer::Endpoint& endpoint = scene_.endpoint;
        return steady_ && endpoint.fault() == transfer::Fault::none &&
               !endpoint.source().stopped() && !endpoint.sink().stopped();
    }
    [[nodiscard]] bool handed_back() const {
        return inbound_.is<in::HandedBack>() && outbound_.is<out::HandedBack>();
    }
    // The peer needs nothing more of the channel either.
    [[nodiscard]] bool finished() const { return handed_back() && scene_.endpoint.done(); }
    // Which of poll's events only the kernel socket will announce.
    [[nodiscard]] std::uint32_t kernel_events() const;
    // The SocketEvents that it must be told of, edge-triggered.
    [[nodiscard]] std::uint32_t events_to_watch() const;
    [[nodiscard]] bool wants_tick() const;

private:
    void on(event::News /*unused*/) {}
    void on(event::Permit permit);
    void on(event::Release release) { outbound_.release(release.count); }
    void on(event::SocketEvents socket);
    void on(event::PeerDied /*unused*/);
    void on(event::RoomChanged /*unused*/) { outbound_.size_window(); }
    void on(event::HandBack hand_back);
    void on(event::Spill /*unused*/);
    void on(const event::ShutDown& shut_down);
    void on(event::Deadline deadline) { deadline_ = std::min(deadline_, deadline.until); }
    void on(event::Tick tick);
    void on(event::Hurry /*unused*/);
    void on(event::GiveUp give_up);
    void on(event::FailOver /*unused*/) { scene_.fail_over(); }
    void on(event::Reset reset) { scene_.fail(reset.reason); }

    void advance();
    void stop_awaiting_replay_if_safe();
    void follow_fault();
    void go_on_without_channel();
    void give_up_on_answers();
    void reset();
    void disconnect();
    void announce_change();

    Attempt from_channel(Read& read);
    Attempt from_tcp(Read& read);
    Attempt at_tcp_end();

    bool steady_ = false;
    bool resets_on_close_ = false;
    const Reason if_channel_fails_;
    std::uint32_t refusals_ = 0;
    std::uint32_t epoch_ = 0;
    Instant deadline_ = never;
    Scene scene_;
    Inbound inbound_{scene_};
    Outbound outbound_{scene_};
};

}  // namespace sdp::stream
