// A reliable queue pair with its two completion queues: the verbs themselves, with no policy.
#pragma once

#include "fabric/verbs/event_line.h"

namespace sdp::fabric::verbs {

// What the two ends and the settings have decided of a connection.
struct Terms {
    std::uint8_t reads_out = 0, reads_in = 0;
    std::uint8_t timeout = 0;  // 4.096 µs times two to this power, for each try
    std::uint8_t retries = 0;
};

class QueuePair {
public:
    Failure create_queues(const std::shared_ptr<Outlet>& outlet, std::uint32_t sends,
                          std::uint32_t receives);
    Failure create(Device& device, ibv_pd& domain);
    // After this, receives may be posted.
    bool initialise(rdma_cm_id& id);
    // Tells the peer of the card's own options; and takes those that it has told, if it has.
    void trade_vendor_options(rdma_cm_id& id, bool peer_has_told);
    bool make_ready(rdma_cm_id& id, const Terms& terms);
    // Once it returns, the device starts no more work for this queue pair.
    void halt();
    // Keeps the completion queues, emptied. False if they are of no more use.
    bool destroy();

    // A list of them rings the doorbell once.
    bool post(ibv_send_wr& requests);
    bool post(ibv_recv_wr& request);

    [[nodiscard]] std::uint32_t number() const { return pair_->qp_num; }
    [[nodiscard]] std::size_t max_inline() const { return max_inline_; }
    CompletionQueue& sent() { return sent_; }
    CompletionQueue& received() { return received_; }
    // Whether the device has announced the failure of one of the three.
    [[nodiscard]] bool is_subject_of(const ibv_async_event& event) const;

private:
    bool try_create(ibv_pd& domain, std::uint32_t inline_bytes);

    CompletionQueue sent_;
    CompletionQueue received_;
    Owned<ibv_qp, &Api::ibv_destroy_qp> pair_;
    std::uint32_t sends_ = 0, receives_ = 0;
    std::size_t max_inline_ = 0;
};

}  // namespace sdp::fabric::verbs
