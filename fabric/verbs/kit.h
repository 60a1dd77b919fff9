// All that one connection holds of a device. When the connection is over, the next may have it.
//
// It has a protection domain of its own, so a key that was meant for one peer opens nothing to
// another, nor to a caller who has yet to prove itself.
#pragma once

#include "fabric/verbs/block_pool.h"
#include "fabric/verbs/hub.h"
#include "fabric/verbs/queue_pair.h"
#include "fabric/verbs/send_window.h"

namespace sdp::fabric::verbs {

class Kit final : public Watcher {
public:
    static constexpr std::uint16_t receives = 16;
    static constexpr std::size_t message_bytes = 2 << 10;

    Kit(std::shared_ptr<Device> on, EventLine& reporting_to, bool relaxed_ordering);
    Kit(const Kit&) = delete;
    Kit& operator=(const Kit&) = delete;
    ~Kit();

    // Makes whatever it lacks. It takes milliseconds.
    Failure open();
    // Readies it for another connection, with a new queue pair. False if it cannot serve one.
    bool clean();
    // Lets the peer know that the connection is over, if it can be told.
    void hang_up();

    [[nodiscard]] std::byte* ring() const { return buffers_.data(); }
    [[nodiscard]] std::byte* small_buffer(std::uint64_t number) const {
        return buffers_.data() + SendWindow::ring_bytes + number % receives * message_bytes;
    }
    [[nodiscard]] std::uint32_t buffers_key() const { return buffers_registration_->lkey; }
    // Two bytes: one that the peer may read, to learn that the path works, and one to read into.
    [[nodiscard]] const ibv_mr& beacon() const { return *beacon_; }
    // For a call's buffer. Null, with errno, on failure.
    [[nodiscard]] Registration register_briefly(ConstBytes bytes, unsigned access) const {
        return register_memory(*domain_, bytes, access | brief_ordering_);
    }

    bool on_cm_event(const rdma_cm_event& event) noexcept override;
    bool on_device_event(const Device& source, const ibv_async_event* event) noexcept override;

    const std::shared_ptr<Device> device;
    EventLine& line;
    const unsigned ordering;

private:
    os::MemoryCharge charge_;
    Owned<ibv_pd, &Api::ibv_dealloc_pd> domain_;
    os::Mapping buffers_;  // the send ring, the small private buffers, and the beacon
    Registration buffers_registration_;
    Registration beacon_;
    unsigned brief_ordering_ = 0;

public:
    // A channel may need its blocks for a replay after the device has gone.
    std::shared_ptr<BlockPool> blocks;
    QueuePair pair;
    std::uint32_t depth = 0;             // of the send queue
    std::atomic<bool> is_spoilt{false};  // so that it must serve no other connection

    // These belong to the present connection.
    CmId id;
    std::uint8_t port = 0;
    std::uint64_t registrations = 0;            // that open() has made for it
    std::optional<std::uint64_t> last_awaited;  // a Send that should leave before the hang-up
    std::atomic<bool> alarmed{false};           // by an event that ends the connection
};

// Whoever lends a kit says how it goes back.
using KitLoan = std::unique_ptr<Kit, void (*)(Kit*)>;

}  // namespace sdp::fabric::verbs
