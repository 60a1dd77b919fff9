// A host with a modelled RDMA card, which stands in for rdma-core beneath the real fabric.
#pragma once

#include <cmath>
#include <deque>
#include <functional>

#include "fabric/verbs/verbs_channel.h"
#include "test/model/costs.h"

namespace sdp::model {

inline Duration microseconds(double count) { return Duration{std::lround(count * 1000)}; }

struct Queue;

class Host {
public:
    // Makes its channel, which takes the set-up time.
    explicit Host(const Costs& costs);
    Host(const Host&) = delete;
    Host& operator=(const Host&) = delete;
    ~Host();

    void connect(Host& peer) { peer_ = &peer; }
    // The verbs that follow are this host's.
    void take_turn();
    // Its processor's time, with the copies that `copying` has to tell of.
    Instant now();
    void spend(Duration time) { now_ += time; }
    void idle_until(Instant when) { now_ = std::max(now(), when); }
    // When its card next completes something.
    [[nodiscard]] Instant next_completion() const;
    // Whether an armed queue has raised an event. It is then taken from the line.
    bool take_event();

    fabric::verbs::VerbsChannel& channel() { return *channel_; }

    // The time that copies have taken since it was last called.
    std::function<Duration()> copying = [] { return Duration{}; };

private:
    friend struct Verbs;

    // When so many bytes, ready by then, have left the port.
    Instant transmit(Instant ready, std::size_t bytes);
    void post(const ibv_send_wr& request);

    const Costs& costs_;
    Host* peer_ = nullptr;
    Instant now_{std::chrono::seconds{1}};
    Instant port_free_{}, last_completion_{};
    Queue* sent_ = nullptr;
    Queue* received_ = nullptr;
    std::deque<std::pair<std::uint64_t, ibv_sge>> receives_;

    os::OwnFd hub_;
    fabric::verbs::EventLine line_;
    std::unique_ptr<fabric::verbs::VerbsChannel> channel_;
};

}  // namespace sdp::model
