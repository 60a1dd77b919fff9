// A reliable queue pair with its two completion queues: the verbs themselves, with no policy.
#pragma once

#include <memory>

#include "fabric/verbs/hub.h"

namespace sdp::fabric::verbs {

class QueuePair {
public:
    // Which completions raise an event. An arming serves once.
    enum class Armed : std::uint8_t { no, solicited, all };

    class Completions {
    public:
        // Negative on failure.
        [[nodiscard]] int poll(std::span<ibv_wc> into) const {
            return ibv_poll_cq(queue_.get(), static_cast<int>(into.size()), into.data());
        }
        bool arm(Armed how);
        // Notes an event, if it is this queue's.
        void fired(const ibv_cq& queue) {
            if (&queue == queue_.get()) armed_ = Armed::no;
        }

    private:
        friend QueuePair;
        CompletionQueue queue_;
        Armed armed_ = Armed::no;
    };

    // These three need the hub locked. After create(), receives may be posted.
    Failure create(const Device& device, rdma_cm_id& id, Watcher& watcher, std::uint32_t sends,
                   std::uint32_t receives);
    bool make_ready(rdma_cm_id& id, std::uint8_t reads_out, std::uint8_t reads_in);
    void destroy(const std::shared_ptr<Device>& device);

    // Once it returns, the device starts no more work for this queue pair.
    void halt();
    bool post(ibv_send_wr& request);
    bool post(ibv_recv_wr& request);

    [[nodiscard]] std::uint32_t number() const { return pair_->qp_num; }
    [[nodiscard]] std::size_t max_inline() const { return max_inline_; }
    Completions& sent() { return sent_; }
    Completions& received() { return received_; }

private:
    Completions sent_;
    Completions received_;
    Owned<ibv_qp, &Api::ibv_destroy_qp> pair_;
    std::size_t max_inline_ = 0;
};

inline constexpr std::size_t most_inline_bytes = 256;

}  // namespace sdp::fabric::verbs
