// A connection's time with a channel. Its stream decides, and this acts on the effects.
#pragma once

#include <memory>

#include "sdp/meeting/peer_proof.h"
#include "sdp/socket/offload_counters.h"
#include "sdp/socket/stall_watch.h"
#include "sdp/socket/tcp_socket.h"
#include "sdp/socket/traffic.h"

namespace sdp {

transfer::Policy policy_of(const config::Settings& settings, FabricKind fabric = FabricKind::none);

// Every member needs the connection's lock held, and none waits for the peer.
class Offload {
public:
    Offload(Connection& connection, std::unique_ptr<Path> path);
    Offload(const Offload&) = delete;
    Offload& operator=(const Offload&) = delete;
    ~Offload();

    void step(const stream::Event& event) { act(stream.step(event)); }
    // Makes one of the stream's calls for the application, and acts on what it did.
    template <class Call>
    auto call(Call call) {
        const auto result = call(stream);
        act(stream.take_effects());
        return result;
    }
    // The same for a send or a receive.
    template <class Call>
    [[gnu::always_inline]] stream::Attempt attempt(Call call) {
        const stream::Attempt found = call(stream);
        if (!stream.steady() || stream.has_effects()) [[unlikely]]
            return act_on_attempt(found);
        publish();
        return found;
    }
    stream::Readiness readiness(std::uint32_t wanted);
    void tend_path() { path->tend(stream.endpoint().expects_word()); }
    void on_timer();
    // After a call has moved bytes.
    [[gnu::always_inline]] void note(Activity& activity) {
        if (activity.count_call()) [[unlikely]]
            stamp(activity);
    }
    // A send has found no room. True if the stream is therefore going back to TCP.
    bool spills(bool gives_up);

    // Null unless the application's sends on TCP must pass it.
    [[nodiscard]] LocalWitness* witness() const {
        return proof_ && stream.outbound().is<stream::out::OnTcp>()
                   ? proof_->witness<LocalWitness>()
                   : nullptr;
    }
    // Counts a wait for bytes. True after many in a row, with nothing sent and only BCopy received.
    bool only_receives() {
        const transfer::Tally& sent = stream.endpoint().source().tally();
        const transfer::Tally& received = stream.endpoint().sink().tally();
        const std::uint64_t other =
            sent.bcopy + sent.srcavail + sent.sinkavail + received.srcavail + received.sinkavail;
        if (std::exchange(other_bytes_at_last_wait_, other) != other) one_way_waits_ = 0;
        return ++one_way_waits_ > 16;
    }

    const std::unique_ptr<Path> path;
    // Quick to reach for the short cut; null if that cannot be taken.
    fabric::shm::ShmChannel* const short_cut;
    TcpSocket socket;
    // Its state is changed only through step(), call() and attempt().
    stream::Stream stream;
    OffloadCounters counters;
    // A call that waits for the sake of zero copy, and not for want of room.
    transfer::SendCall* send_awaiting_reader = nullptr;

private:
    void act(const stream::Effects& effects);
    void apply(const stream::Effects& effects);
    stream::Attempt act_on_attempt(const stream::Attempt& found);
    void spill(Reason reason);
    void follow_proof();
    void weigh_evidence();
    bool path_needs_watching();
    void publish();
    void stamp(Activity& activity);
    void request_tick();

    Connection& connection_;
    std::uint32_t events_seen_ = 0;
    Instant next_tick_ = never;
    std::uint64_t other_bytes_at_last_wait_ = 0;
    std::uint64_t one_way_waits_ = 0;
    StallWatch stalls_;
    std::unique_ptr<PeerProof> proof_;  // until it has come to an end
};

}  // namespace sdp
