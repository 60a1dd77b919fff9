// The steps of setting up one channel through the RDMA connection manager. Any of them may block,
// so the crew takes them, one at a time.
#pragma once

#include <array>
#include <memory>

#include "fabric/verbs/verbs_channel.h"

namespace sdp::fabric::verbs {

struct Options {
    std::uint32_t cookie = 0;  // what the hub and the line report when this connection has news
    std::shared_ptr<EventLine> line{};  // from Hub::prepare()
    bool relaxed_ordering = true;
    std::uint8_t timeout = 18, retries = 6;  // as in Terms
    std::uint8_t traffic_class = 0;          // 0 leaves it to the connection manager
};

// The most that every transport carries in a request. A transport may pad it with zeroes.
struct PrivateData {
    static constexpr std::size_t most = 56;

    PrivateData() = default;
    explicit PrivateData(ConstBytes from) : size{std::min(from.size(), most)} {
        std::copy_n(from.begin(), size, bytes.begin());
    }
    [[nodiscard]] ConstBytes view() const { return {bytes.data(), size}; }

    std::array<std::byte, most> bytes{};
    std::size_t size = 0;
};

class Attempt final : public Watcher {
public:
    enum class State : std::uint8_t {
        waiting,
        requested,  // a listener must now accept() or reject()
        connected,
        failed,
    };

    explicit Attempt(Options options);
    Attempt(const Attempt&) = delete;
    Attempt& operator=(const Attempt&) = delete;
    ~Attempt();

    void listen();
    void dial();
    void follow_events();
    void accept();
    void reject();
    void fail(Failure cause);

    // These two are quick.
    [[nodiscard]] bool has_events();
    std::unique_ptr<VerbsChannel> take();

    // While it is set, the crew has all of the rest.
    std::atomic<bool> busy{false};
    std::atomic<bool> abandoned{false};  // by its owner, so that no further step is wanted
    State state = State::waiting;
    Failure failure = Failure::none;
    Address own{}, peer{};
    PrivateData own_data, peer_data;

private:
    struct Event {
        rdma_cm_event_type type{};
        rdma_cm_id* request = nullptr;  // ours to destroy
        std::uint8_t reads_out = 0, reads_in = 0;
        PrivateData data;
    };

    bool on_cm_event(const rdma_cm_event& event) noexcept override;
    std::optional<Event> next_event();
    void follow(const Event& event);
    void on_request(const Event& event);
    void on_route();
    void on_response(const Event& event);
    bool bind(CmId& id);
    void note_addresses();
    bool open_channel();
    [[nodiscard]] rdma_conn_param parameters();

    const Options options_;
    Terms terms_;
    // Under the hub's lock. There is no allocation that could fail while an event is in hand.
    std::array<Event, 8> events_;
    std::size_t waiting_ = 0;
    std::unique_ptr<VerbsChannel> channel_;
    CmId listener_;
    CmId id_;
};

}  // namespace sdp::fabric::verbs
