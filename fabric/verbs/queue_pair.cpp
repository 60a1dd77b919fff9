// Creating a queue pair, and taking it through its states.
// librdmacm would do that only for a queue pair on its own context, which a child cannot use.
#include "fabric/verbs/queue_pair.h"

#include <algorithm>

namespace sdp::fabric::verbs {
namespace {

// 4.096 µs times two to this power: about a second for each try.
constexpr std::uint8_t ack_timeout = 18;

template <class Adjust>
bool move_to(ibv_qp_state state, rdma_cm_id& id, ibv_qp* pair, Adjust adjust) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    if (api.rdma_init_qp_attr(&id, &attributes, &mask) != 0) return false;
    adjust(attributes);
    return api.ibv_modify_qp(pair, &attributes, mask) == 0;
}

void leave_as_is(ibv_qp_attr& /*attributes*/) {}

}  // namespace

bool QueuePair::Completions::arm(Armed how) {
    if (how <= armed_) return true;
    armed_ = how;
    return ibv_req_notify_cq(queue_.get(), how == Armed::solicited ? 1 : 0) == 0;
}

Failure QueuePair::create(const Device& device, rdma_cm_id& id, Watcher& watcher,
                          std::uint32_t sends, std::uint32_t receives) {
    for (const auto& [completions, depth] : {std::pair{&sent_, sends}, {&received_, receives}}) {
        completions->queue_.reset(api.ibv_create_cq(device.context(), static_cast<int>(depth),
                                                    &watcher, device.completions(), 0));
        if (!completions->queue_) return pinning_failure(errno);
    }
    // A device does not tell how much it can inline, other than by refusing more.
    for (const std::size_t wanted : {most_inline_bytes, 128UL, 64UL, 32UL, 0UL}) {
        ibv_qp_init_attr wish{};
        wish.send_cq = sent_.queue_.get();
        wish.recv_cq = received_.queue_.get();
        wish.cap = {.max_send_wr = sends,
                    .max_recv_wr = receives,
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = static_cast<std::uint32_t>(wanted)};
        wish.qp_type = IBV_QPT_RC;
        pair_.reset(api.ibv_create_qp(device.domain(), &wish));
        if (!pair_) continue;
        max_inline_ = std::min<std::size_t>(wish.cap.max_inline_data, wanted);
        return move_to(IBV_QPS_INIT, id, pair_.get(), leave_as_is) ? Failure::none
                                                                   : Failure::no_resources;
    }
    return pinning_failure(errno);
}

bool QueuePair::make_ready(rdma_cm_id& id, std::uint8_t reads_out, std::uint8_t reads_in) {
    // The first step is repeated because remote access is granted only once the peer is known.
    return move_to(IBV_QPS_INIT, id, pair_.get(), leave_as_is) &&
           move_to(IBV_QPS_RTR, id, pair_.get(),
                   [&](ibv_qp_attr& to) { to.max_dest_rd_atomic = reads_in; }) &&
           move_to(IBV_QPS_RTS, id, pair_.get(), [&](ibv_qp_attr& to) {
               to.max_rd_atomic = reads_out;
               to.timeout = std::max(to.timeout, ack_timeout);
           });
}

void QueuePair::halt() {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (pair_) api.ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE);
}

void QueuePair::destroy(const std::shared_ptr<Device>& device) {
    pair_.reset();
    Hub::get().retire(std::move(sent_.queue_), device);
    Hub::get().retire(std::move(received_.queue_), device);
}

bool QueuePair::post(ibv_send_wr& request) {
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(pair_.get(), &request, &refused) == 0;
}

bool QueuePair::post(ibv_recv_wr& request) {
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(pair_.get(), &request, &refused) == 0;
}

}  // namespace sdp::fabric::verbs
