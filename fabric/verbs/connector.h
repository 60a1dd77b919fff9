// Setting up one channel, without ever blocking its owner.
#pragma once

#include "fabric/verbs/attempt.h"

namespace sdp::fabric::verbs {

// Serves one attempt. Needs an open hub. Calls are serialised by the owner, who calls step()
// whenever the hub reports the cookie, and keeps the time: an absent host gives only silence.
class Connector {
public:
    using State = Attempt::State;

    explicit Connector(const Options& options) : attempt_{std::make_shared<Attempt>(options)} {}
    Connector(const Connector&) = delete;
    Connector& operator=(const Connector&) = delete;
    ~Connector();

    void listen(const Address& own);
    void dial(const Address& own, const Address& peer, ConstBytes private_data);
    State step();
    // Whether the last call's work is still under way.
    [[nodiscard]] bool busy() const { return attempt_->busy; }

    // --- Once requested ---

    void accept(ConstBytes private_data);
    // Goes on listening.
    void reject() { run(&Attempt::reject); }

    // --- Once requested or connected ---

    [[nodiscard]] ConstBytes peer_private_data() const { return attempt_->peer_data.view(); }
    [[nodiscard]] const Address& own_address() const { return attempt_->own; }
    [[nodiscard]] const Address& peer_address() const { return attempt_->peer; }

    // --- Once connected, or failed ---

    std::unique_ptr<VerbsChannel> take() { return attempt_->take(); }
    [[nodiscard]] Failure failure() const { return attempt_->failure; }

private:
    void run(void (Attempt::*work)());

    const Origin origin_;
    std::shared_ptr<Attempt> attempt_;
};

}  // namespace sdp::fabric::verbs
