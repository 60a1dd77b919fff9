// The verbs, with a time for each. Headers are delivered, and other bytes only take their time.
#include "test/model/card.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "fabric/verbs/host.h"
#include "test/sim/pair.h"

namespace sdp::fabric::verbs {

std::size_t locked_memory_limit() { return SIZE_MAX; }
bool fork_is_safe() { return true; }
bool port_mapper_runs() { return true; }

}  // namespace sdp::fabric::verbs

namespace sdp::model {

namespace verbs = fabric::verbs;
using sim::expect;

struct Queue : ibv_cq {
    struct Entry {
        Instant at;
        ibv_wc completion;
        bool solicited;
    };

    // Only what arrives after the arming raises an event.
    void arm(Instant now, bool solicited_only) {
        armed_at = now;
        choosy = solicited_only;
        event_at = never;
        for (const Entry& entry : entries) note(entry);
    }
    void note(const Entry& entry) {
        if (entry.at >= armed_at && (entry.solicited || !choosy))
            event_at = std::min(event_at, entry.at);
    }
    void add(const Entry& entry) { note(entries.emplace_back(entry)); }

    std::deque<Entry> entries;
    Instant armed_at = never, event_at = never;
    bool choosy = false;
};

struct Verbs {
    static inline Host* host = nullptr;

    static Queue& queue_of(ibv_cq* queue) { return *static_cast<Queue*>(queue); }  // NOLINT
    template <class Object>
    static int destroy(Object* object) {
        delete object;
        return 0;
    }

    static int poll(ibv_cq* raw, int most, ibv_wc* into) {
        std::deque<Queue::Entry>& entries = queue_of(raw).entries;
        int count = 0;
        for (; count < most && !entries.empty() && entries.front().at <= host->now(); ++count) {
            into[count] = entries.front().completion;
            entries.pop_front();
        }
        return count;
    }

    static ibv_context* open_device(ibv_device* device) {
        auto* context = new ibv_context{};
        context->device = device;
        context->cmd_fd = eventfd(0, 0);
        context->async_fd = eventfd(0, 0);
        context->ops.poll_cq = poll;
        context->ops.req_notify_cq = [](ibv_cq* queue, int solicited) {
            queue_of(queue).arm(host->now(), solicited != 0);
            return 0;
        };
        context->ops.post_send = [](ibv_qp* /*pair*/, ibv_send_wr* list,
                                    ibv_send_wr** /*refused*/) {
            for (; list != nullptr; list = list->next) host->post(*list);
            return 0;
        };
        context->ops.post_recv = [](ibv_qp* /*pair*/, ibv_recv_wr* one, ibv_recv_wr** /*refused*/) {
            host->spend(microseconds(1 / host->costs_.core_messages_per_us));
            host->receives_.emplace_back(one->wr_id, *one->sg_list);
            return 0;
        };
        return context;
    }

    static void install_device(verbs::Api& api) {
        api.ibv_open_device = open_device;
        api.ibv_close_device = destroy<ibv_context>;
        api.ibv_query_device = [](ibv_context* /*context*/, ibv_device_attr* limits) {
            limits->max_qp_wr = limits->max_cqe = 1 << 15;
            limits->max_sge = limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = 16;
            limits->max_mr_size = SIZE_MAX;
            return 0;
        };
        api.ibv_query_port = [](ibv_context* /*context*/, std::uint8_t /*port*/,
                                _compat_ibv_port_attr* limits) {
            reinterpret_cast<ibv_port_attr*>(limits)->max_msg_sz = 1 << 30;
            return 0;
        };
        api.ibv_alloc_pd = [](ibv_context* context) { return new ibv_pd{context, 0}; };
        api.ibv_dealloc_pd = destroy<ibv_pd>;
        api.ibv_reg_mr_iova2 = [](ibv_pd* domain, void* at, std::size_t size,
                                  std::uint64_t /*iova*/, unsigned /*access*/) {
            const Costs& costs = host->costs_;
            host->spend(microseconds(costs.register_us + costs.register_ns_per_byte *
                                                             static_cast<double>(size) / 1000));
            return new ibv_mr{domain->context, domain, at, size, 0, 1, 1};
        };
        api.ibv_dereg_mr = [](ibv_mr* registration) {
            host->spend(microseconds(host->costs_.deregister_us));
            return destroy(registration);
        };
    }

    static void install_queues(verbs::Api& api) {
        api.ibv_create_comp_channel = [](ibv_context* context) {
            return new ibv_comp_channel{context, eventfd(0, 0), 0};
        };
        api.ibv_destroy_comp_channel = destroy<ibv_comp_channel>;
        api.ibv_create_cq = [](ibv_context* context, int /*depth*/, void* own,
                               ibv_comp_channel* /*channel*/, int /*vector*/) -> ibv_cq* {
            auto* queue = new Queue{};
            queue->context = context;
            queue->cq_context = own;
            return queue;
        };
        api.ibv_destroy_cq = [](ibv_cq* queue) { return destroy(&queue_of(queue)); };
        api.ibv_get_cq_event = [](ibv_comp_channel* /*channel*/, ibv_cq** raw, void** own) {
            for (Queue* queue : {host->sent_, host->received_}) {
                if (queue->event_at > host->now()) continue;
                queue->armed_at = queue->event_at = never;
                *raw = queue;
                *own = queue->cq_context;
                return 0;
            }
            return -1;
        };
        api.ibv_ack_cq_events = [](ibv_cq* /*queue*/, unsigned /*count*/) {};
        api.ibv_create_qp = [](ibv_pd* domain, ibv_qp_init_attr* wish) {
            host->spend(microseconds(host->costs_.set_up_us));
            host->sent_ = &queue_of(wish->send_cq);
            host->received_ = &queue_of(wish->recv_cq);
            auto* pair = new ibv_qp{};
            pair->context = domain->context;
            return pair;
        };
        api.ibv_modify_qp = [](ibv_qp* /*pair*/, ibv_qp_attr* /*to*/, int /*mask*/) { return 0; };
        api.ibv_destroy_qp = destroy<ibv_qp>;
    }
};

Host::Host(const Costs& costs) : costs_{costs} {
    static ibv_device card{};
    Verbs::install_device(verbs::api);
    Verbs::install_queues(verbs::api);
    take_turn();
    auto device = std::make_shared<verbs::Device>();
    verbs::KitLoan kit{new verbs::Kit{device, line_, false}, [](verbs::Kit* own) { delete own; }};
    expect(hub_.adopt(epoll_create1(0)) && line_.open(hub_) &&
               device->open(&card) == verbs::Failure::none && kit->open() == verbs::Failure::none,
           "the modelled card cannot be opened");
    channel_ = std::make_unique<verbs::VerbsChannel>(std::move(kit), Duration::max());
}

Host::~Host() {
    take_turn();
    copying = [] { return Duration{}; };
    channel_.reset();
}

void Host::take_turn() { Verbs::host = this; }

Instant Host::now() { return now_ += copying(); }

Instant Host::next_completion() const {
    Instant next = never;
    for (const Queue* queue : {sent_, received_}) {
        if (!queue->entries.empty()) next = std::min(next, queue->entries.front().at);
    }
    return next;
}

bool Host::take_event() {
    std::array<std::uint32_t, 2> cookies{};
    return !line_.take(cookies).empty();
}

Instant Host::transmit(Instant ready, std::size_t bytes) {
    const auto payload = static_cast<double>(bytes);
    const double packets = std::max(1.0, std::ceil(payload / costs_.packet_payload));
    const double bits = 8 * (payload + packets * costs_.packet_overhead);
    return port_free_ = std::max(ready, port_free_) +
                        microseconds(std::max(bits / costs_.gigabits / 1000,
                                              1 / costs_.card_messages_per_us));
}

void Host::post(const ibv_send_wr& request) {
    spend(microseconds(1 / costs_.core_messages_per_us));
    const Duration latency = microseconds(costs_.latency_us);
    const std::span entries{request.sg_list, static_cast<std::size_t>(request.num_sge)};
    std::uint32_t bytes = 0;
    for (const ibv_sge& entry : entries) bytes += entry.length;
    const bool reads = request.opcode == IBV_WR_RDMA_READ;
    const Instant arrival = transmit(now(), reads ? 0 : bytes) + latency;
    const Instant answered = (reads ? peer_->transmit(arrival, bytes) : arrival) + latency;
    last_completion_ = std::max(last_completion_, answered);
    ibv_wc completion{};
    completion.wr_id = request.wr_id;
    if ((request.send_flags & IBV_SEND_SIGNALED) != 0)
        sent_->add({last_completion_, completion, false});
    if (request.opcode != IBV_WR_SEND) return;

    expect(!peer_->receives_.empty(), "a Send found no receive");
    const auto [number, buffer] = peer_->receives_.front();
    peer_->receives_.pop_front();
    expect(bytes <= buffer.length, "a Send is larger than its private buffer");
    // NOLINTBEGIN(performance-no-int-to-ptr)
    std::memcpy(reinterpret_cast<void*>(buffer.addr), reinterpret_cast<void*>(entries[0].addr),
                entries[0].length);
    // NOLINTEND(performance-no-int-to-ptr)
    completion.wr_id = number;
    completion.opcode = IBV_WC_RECV;
    completion.byte_len = bytes;
    peer_->received_->add({arrival, completion, (request.send_flags & IBV_SEND_SOLICITED) != 0});
}

}  // namespace sdp::model
