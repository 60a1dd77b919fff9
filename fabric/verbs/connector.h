// Setting up one channel through the RDMA connection manager, without blocking.
#pragma once

#include <netinet/in.h>

#include <deque>
#include <memory>
#include <vector>

#include "fabric/verbs/background_dial.h"
#include "fabric/verbs/verbs_channel.h"

namespace sdp::fabric::verbs {

// IPv4 or IPv6, with a port.
union Address {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
};

// Serves one attempt. Needs an open hub. Calls are serialised by the owner, who calls step()
// whenever the hub reports the cookie, and keeps the time: an absent host gives only silence.
class Connector final : Watcher {
public:
    // The most private data that every transport carries in a request.
    static constexpr std::size_t most_private_bytes = 56;

    enum class State : std::uint8_t {
        waiting,
        requested,  // a listener must now accept() or reject()
        connected,  // take() the channel
        failed,
    };

    explicit Connector(const Options& options) : Watcher{options.cookie}, options_{options} {}
    Connector(const Connector&) = delete;
    Connector& operator=(const Connector&) = delete;
    ~Connector();

    // Opening a device borrows low descriptors for a moment, so it is best done while the
    // application waits. If it fails here, listen() or dial() will say why.
    static void open_device(const Address& own);

    // `tcp_socket`, unless negative, is bound to the same address: iWARP shares TCP's ports.
    void listen(const Address& own, int tcp_socket);
    void dial(const Address& own, const Address& peer, ConstBytes private_data);
    State step();
    void accept(ConstBytes private_data);
    // Goes on listening.
    void reject();
    std::unique_ptr<VerbsChannel> take();

    // While this holds, the hub will not say when to step() again.
    [[nodiscard]] bool needs_polling() const { return dial_ != nullptr; }
    [[nodiscard]] Failure failure() const { return failure_; }
    // These hold once requested or connected. A transport may pad private data with zeroes.
    [[nodiscard]] ConstBytes peer_private_data() const { return peer_data_; }
    [[nodiscard]] const Address& own_address() const { return own_; }
    [[nodiscard]] const Address& peer_address() const { return peer_; }

private:
    struct Event {
        rdma_cm_event_type type;
        CmId request;
        std::uint8_t reads_out, reads_in;
        std::vector<std::byte> private_data;
    };

    void on_cm_event(const rdma_cm_event& event) override;
    void handle(Event& event);
    void on_request(Event& event);
    void on_route();
    void note_addresses();
    bool open_channel();
    [[nodiscard]] rdma_conn_param parameters(ConstBytes private_data) const;
    void fail(Failure failure);

    const Options options_;
    const Origin origin_;
    State state_ = State::waiting;
    Failure failure_ = Failure::none;
    bool dialling_ = false;
    std::deque<Event> events_;  // under the hub's lock
    CmId listener_;
    CmId id_;
    std::shared_ptr<BackgroundDial> dial_;
    std::unique_ptr<VerbsChannel> channel_;
    std::uint8_t reads_out_ = 0, reads_in_ = 0;
    std::vector<std::byte> own_data_, peer_data_;
    Address own_{}, peer_{};
};

}  // namespace sdp::fabric::verbs
