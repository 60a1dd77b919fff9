// Handing an attempt's steps to the crew.
#include "fabric/verbs/connector.h"

namespace sdp::fabric::verbs {

// Whoever lets go of the attempt last destroys its ids, and that must be the crew.
Connector::~Connector() {
    attempt_->abandoned = true;
    auto* last = new (std::nothrow) std::shared_ptr<Attempt>{std::move(attempt_)};
    if (!origin_.inherited()) Hub::get().in_background([last] { delete last; });
}

void Connector::run(void (Attempt::*work)()) {
    attempt_->busy = true;
    Hub::get().in_background([attempt = attempt_, work] {
        try {
            if (!attempt->abandoned) (*attempt.*work)();
        } catch (const std::bad_alloc&) {
            attempt->fail(Failure::no_resources);
        }
        attempt->busy = false;
        Hub::get().announce(attempt->cookie);
    });
}

void Connector::listen(const Address& own) {
    attempt_->own = own;
    run(&Attempt::listen);
}

void Connector::dial(const Address& own, const Address& peer, ConstBytes private_data) {
    attempt_->own = own;
    attempt_->peer = peer;
    attempt_->own_data = PrivateData{private_data};
    run(&Attempt::dial);
}

void Connector::accept(ConstBytes private_data) {
    attempt_->own_data = PrivateData{private_data};
    run(&Attempt::accept);
}

Connector::State Connector::step() {
    if (busy()) return State::waiting;
    const State state = attempt_->state;
    if (state == State::waiting && attempt_->has_events()) run(&Attempt::follow_events);
    return state;
}

}  // namespace sdp::fabric::verbs
