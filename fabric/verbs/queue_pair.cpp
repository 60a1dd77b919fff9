// Creating a queue pair, and taking it through its states.
// librdmacm would do that only for a queue pair on its own context, which a child cannot use.
#include "fabric/verbs/queue_pair.h"

#include <algorithm>
#include <array>

namespace sdp::fabric::verbs {
namespace {

template <class Adjust>
bool move_to(ibv_qp_state state, rdma_cm_id& id, ibv_qp* pair, Adjust adjust) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    if (api.rdma_init_qp_attr(&id, &attributes, &mask) != 0) return false;
    adjust(attributes);
    return api.ibv_modify_qp(pair, &attributes, mask) == 0;
}

bool drain(const CompletionQueue& queue) {
    std::array<ibv_wc, 16> found;  // NOLINT(*-member-init): the device fills it
    int count = 0;
    do count = queue.poll(found);
    while (count > 0);
    return count == 0;
}

}  // namespace

Failure QueuePair::create_queues(const std::shared_ptr<Outlet>& outlet, std::uint32_t sends,
                                 std::uint32_t receives) {
    sends_ = sends;
    receives_ = receives;
    return sent_.create(outlet, sends) && received_.create(outlet, receives)
               ? Failure::none
               : pinning_failure(errno);
}

bool QueuePair::try_create(ibv_pd& domain, std::uint32_t inline_bytes) {
    ibv_qp_init_attr wish{};
    wish.qp_context = this;
    wish.send_cq = sent_.get();
    wish.recv_cq = received_.get();
    wish.cap = {.max_send_wr = sends_,
                .max_recv_wr = receives_,
                .max_send_sge = 2,
                .max_recv_sge = 1,
                .max_inline_data = inline_bytes};
    wish.qp_type = IBV_QPT_RC;
    pair_.reset();
    pair_.reset(api.ibv_create_qp(&domain, &wish));
    max_inline_ = std::min(wish.cap.max_inline_data, inline_bytes);
    return pair_ != nullptr;
}

Failure QueuePair::create(Device& device, ibv_pd& domain) {
    std::uint32_t refused = device.inline_limit;
    if (try_create(domain, refused)) return Failure::none;
    // A device does not tell how much it can inline, other than by refusing more. Another error
    // must not lower the limit for good.
    if (errno == ENOMEM || errno == EPERM || !try_create(domain, 0)) return pinning_failure(errno);
    std::uint32_t taken = 0;
    while (taken + 1 < refused) {
        const std::uint32_t middle = (taken + refused) / 2;
        (try_create(domain, middle) ? taken : refused) = middle;
    }
    device.inline_limit = taken;
    return pair_ || try_create(domain, taken) ? Failure::none : pinning_failure(errno);
}

bool QueuePair::initialise(rdma_cm_id& id) {
    return move_to(IBV_QPS_INIT, id, pair_.get(), [](ibv_qp_attr& /*as_it_is*/) {});
}

// A card that has no such options says so, and nothing is traded.
void QueuePair::trade_vendor_options(rdma_cm_id& id, bool peer_has_told) {
    if (api.rdma_get_remote_ece == nullptr || api.ibv_query_ece == nullptr) return;
    ibv_ece own{};
    if (api.ibv_query_ece(pair_.get(), &own) != 0 || own.vendor_id == 0) return;
    if (ibv_ece peer{}; peer_has_told && api.rdma_get_remote_ece(&id, &peer) == 0) {
        // Another maker's options mean nothing to this card.
        own.options = peer.vendor_id == own.vendor_id ? peer.options : 0;
        if (api.ibv_set_ece(pair_.get(), &own) != 0) return;
    }
    api.rdma_set_local_ece(&id, &own);
}

bool QueuePair::make_ready(rdma_cm_id& id, const Terms& terms) {
    // The first step is repeated because remote access is granted only once the peer is known.
    return initialise(id) &&
           move_to(IBV_QPS_RTR, id, pair_.get(),
                   [&](ibv_qp_attr& to) { to.max_dest_rd_atomic = terms.reads_in; }) &&
           move_to(IBV_QPS_RTS, id, pair_.get(), [&](ibv_qp_attr& to) {
               to.max_rd_atomic = terms.reads_out;
               to.timeout = terms.timeout;
               to.retry_cnt = terms.retries;
           });
}

void QueuePair::halt() {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (pair_) api.ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE);
}

bool QueuePair::destroy() {
    pair_.reset();
    return drain(sent_) && drain(received_);
}

bool QueuePair::post(ibv_send_wr& requests) {
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(pair_.get(), &requests, &refused) == 0;
}

bool QueuePair::post(ibv_recv_wr& request) {
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(pair_.get(), &request, &refused) == 0;
}

bool QueuePair::is_subject_of(const ibv_async_event& event) const {
    switch (event.event_type) {
        case IBV_EVENT_CQ_ERR:
            return event.element.cq == sent_.get() || event.element.cq == received_.get();
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
            return event.element.qp->qp_context == this;
        default:
            return false;
    }
}

}  // namespace sdp::fabric::verbs
