// What real cards do and the lab's do not, injected beneath the fabric and on top of rdma-core.
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <semaphore>

#include "fabric/verbs/host.h"
#include "test/unit/verbs_steps.h"

namespace {

using namespace sdp;
using namespace sdp::verbs_steps;
using fabric::verbs::api;
using fabric::verbs::Api;
using fabric::verbs::Connector;
using fabric::verbs::Hub;

Api real;

// For a scope in which entries of `api` may be replaced. The kits of earlier tests are not used.
class Injection {
public:
    Injection() {
        renew_device();
        real = api;
    }
    Injection(const Injection&) = delete;
    Injection& operator=(const Injection&) = delete;
    ~Injection() {
        settle();
        api = real;
    }

    // Has the hub find an event of the device's. `fill` completes it.
    static void raise(const std::function<void(ibv_async_event&)>& fill) {
        static std::optional<ibv_async_event> pending;
        fill(pending.emplace());
        const Api before = api;
        api.ibv_get_async_event = [](ibv_context* /*context*/, ibv_async_event* event) {
            if (!pending) return errno = EAGAIN, -1;
            *event = *std::exchange(pending, std::nullopt);
            return 0;
        };
        api.ibv_ack_async_event = [](ibv_async_event* /*event*/) {};
        Hub::get().announce(UINT32_MAX);
        heard = sim::await_rdma_events(1s);
        REQUIRE_FALSE(pending);
        api.ibv_get_async_event = before.ibv_get_async_event;
        api.ibv_ack_async_event = before.ibv_ack_async_event;
    }
    static void renew_device() {
        sim::prepared({});
        settle();
        raise([](ibv_async_event& event) { event.event_type = IBV_EVENT_DEVICE_FATAL; });
    }

    static inline std::vector<std::uint32_t> heard;

private:
    static void settle() {
        do sim::await_rdma_events(20ms);
        while (!Hub::get().crew().idle());
    }
};

// Lets `change` alter each context as it is opened.
void alter_contexts(void (*change)(ibv_context&)) {
    static void (*alter)(ibv_context&) = nullptr;
    alter = change;
    api.ibv_open_device = [](ibv_device* device) {
        ibv_context* context = real.ibv_open_device(device);
        if (context != nullptr) alter(*context);
        return context;
    };
}

ibv_context_ops real_ops;
std::atomic<int> injected{0};

}  // namespace

TEST_CASE("a card that refuses to arm for solicited messages is armed for all", "[.verbs]") {
    const Injection injection;
    alter_contexts([](ibv_context& context) {
        real_ops = context.ops;
        context.ops.req_notify_cq = [](ibv_cq* queue, int solicited) {
            return solicited != 0 ? EOPNOTSUPP : real_ops.req_notify_cq(queue, 0);
        };
    });
    {
        sim::VerbsPair pair;
        pair.end(0).solicit_next();
        CHECK(carries(pair));
        CHECK(cookie_comes(1, 30s));
    }
    Injection::renew_device();
}

TEST_CASE("a card that ignores the inline flag finds the message registered", "[.verbs]") {
    const Injection injection;
    alter_contexts([](ibv_context& context) {
        real_ops = context.ops;
        context.ops.post_send = [](ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
            request->send_flags &= ~unsigned{IBV_SEND_INLINE};
            return real_ops.post_send(pair, request, refused);
        };
    });
    {
        sim::VerbsPair pair;
        for (int i = 0; i < 100; ++i) REQUIRE(carries(pair));
    }
    Injection::renew_device();
}

TEST_CASE("a small inline limit is found exactly, and once", "[.verbs]") {
    constexpr std::size_t limit = 48;
    const Injection injection;
    api.ibv_create_qp = [](ibv_pd* domain, ibv_qp_init_attr* wish) {
        if (wish->cap.max_inline_data <= limit) return real.ibv_create_qp(domain, wish);
        ++injected;
        errno = EINVAL;
        return static_cast<ibv_qp*>(nullptr);
    };
    {
        sim::VerbsPair first;
        CHECK(injected.exchange(0) > 0);
        sim::VerbsPair second{{.cookie = 2}};
        CHECK(injected == 0);
        CHECK(carries(second, limit));
        CHECK(carries(second, limit + 1));
        CHECK(second.end(0).counters().inline_sends == 1);
    }
    Injection::renew_device();
}

TEST_CASE("a slow port mapper holds up no other connection, no event and no fork", "[.verbs]") {
    static std::binary_semaphore answer{0};
    const Injection injection;
    injected = 0;
    api.rdma_listen = [](rdma_cm_id* id, int backlog) {
        if (injected++ == 0) answer.acquire();
        return real.rdma_listen(id, backlog);
    };
    {
        Connector held_up{sim::prepared({.cookie = 9})};
        held_up.listen(sim::next_rdma_address());
        while (injected == 0) sim::await_rdma_events(1ms);
        sim::VerbsPair pair;
        pair.end(0).solicit_next();
        CHECK(carries(pair));
        CHECK(cookie_comes(1, 30s));
        Hub::before_fork();
        Hub::after_fork_in_parent();
        CHECK(held_up.busy());
    }
    answer.release();
}

TEST_CASE("a fork during a call that may hold librdmacm's lock leaves the child on TCP",
          "[.verbs]") {
    sim::prepared({});
    for (const bool during_call : {false, true}) {
        const Injection injection;
        std::optional<Hub::SlowCall> call;
        if (during_call) call.emplace();
        Hub::before_fork();
        const pid_t child = fork();
        if (child == 0) {
            Hub::after_fork_in_child();
            _exit(Hub::open() == fabric::verbs::Failure::none ? 0 : 1);
        }
        Hub::after_fork_in_parent();
        int status = 0;
        REQUIRE(waitpid(child, &status, 0) == child);
        CHECK(WEXITSTATUS(status) == (during_call ? 1 : 0));
    }
}

TEST_CASE("a device's event breaks the channels that it concerns, and no other", "[.verbs]") {
    for (const ibv_event_type type :
         {IBV_EVENT_PORT_ACTIVE, IBV_EVENT_CQ_ERR, IBV_EVENT_PORT_ERR, IBV_EVENT_DEVICE_FATAL}) {
        CAPTURE(type);
        const Injection injection;
        sim::VerbsPair pair;
        sim::VerbsPair other{{.cookie = 2}};
        fabric::verbs::Kit& kit = pair.end(0).kit();
        Injection::raise([&](ibv_async_event& event) {
            event.event_type = type;
            event.element.port_num = kit.port;
            if (type == IBV_EVENT_CQ_ERR) event.element.cq = kit.pair.sent().get();
        });
        CHECK(std::ranges::count(Injection::heard, 0) == (type == IBV_EVENT_PORT_ACTIVE ? 0 : 1));
        if (type != IBV_EVENT_PORT_ACTIVE) CHECK(breaks(pair.end(0)));
        if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_CQ_ERR) {
            CHECK(carries(other));
        } else {
            CHECK(breaks(other.end(1)));
        }
        sim::VerbsPair later{{.cookie = 4}};
        CHECK(carries(later));
    }
}

TEST_CASE("a bond's failover breaks the channel, so that its stream goes back to TCP", "[.verbs]") {
    static rdma_cm_event change{};
    const Injection injection;
    sim::VerbsPair pair;
    change.id = pair.end(0).kit().id.get();
    change.event = RDMA_CM_EVENT_ADDR_CHANGE;
    injected = 0;
    api.rdma_get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** event) {
        return injected++ == 0 ? (*event = &change, 0) : real.rdma_get_cm_event(channel, event);
    };
    api.rdma_ack_cm_event = [](rdma_cm_event* event) {
        return event == &change ? 0 : real.rdma_ack_cm_event(event);
    };
    Hub::get().announce(UINT32_MAX);
    CHECK(cookie_comes(0, 30s));
    CHECK(breaks(pair.end(0)));
    // The address may lead to another card now, so it is looked up again.
    static std::atomic<int> binds{0};
    api.rdma_bind_addr = [](rdma_cm_id* id, sockaddr* address) {
        ++binds;
        return real.rdma_bind_addr(id, address);
    };
    sim::prepared({});
    CHECK(binds == 1);
}

TEST_CASE("the class, the time-outs and a vendor's options reach the card", "[.verbs]") {
    constexpr std::uint32_t vendor = 0x02C9, offered = 0b111, peers = 0b101;
    static std::atomic<int> classes, timeouts, options_set, options_told;
    const Injection injection;
    api.rdma_set_option = [](rdma_cm_id* id, int level, int name, void* value, std::size_t size) {
        if (name == RDMA_OPTION_ID_TOS && *static_cast<std::uint8_t*>(value) == 0x68) ++classes;
        return real.rdma_set_option(id, level, name, value, size);
    };
    api.ibv_modify_qp = [](ibv_qp* pair, ibv_qp_attr* to, int mask) {
        if (to->qp_state == IBV_QPS_RTS && to->timeout == 17 && to->retry_cnt == 5) ++timeouts;
        return real.ibv_modify_qp(pair, to, mask);
    };
    api.ibv_query_ece = [](ibv_qp* /*pair*/, ibv_ece* own) {
        return *own = {vendor, offered, 0}, 0;
    };
    api.rdma_get_remote_ece = [](rdma_cm_id* /*id*/, ibv_ece* peer) {
        return *peer = {vendor, peers, 0}, 0;
    };
    api.ibv_set_ece = [](ibv_qp* /*pair*/, ibv_ece* set) {
        return options_set += static_cast<int>(set->options == peers), 0;
    };
    api.rdma_set_local_ece = [](rdma_cm_id* /*id*/, ibv_ece* /*own*/) { return ++options_told, 0; };
    sim::VerbsPair pair{{.timeout = 17, .retries = 5, .traffic_class = 0x68}};
    CHECK(carries(pair));
    CHECK(classes >= 2);
    CHECK(options_told >= 2);
    // On iWARP the kernel readies the dialler's queue pair.
    const int readied = pair.end(0).kit().device->is_iwarp() ? 1 : 2;
    CHECK(timeouts >= readied);
    CHECK(options_set >= readied);
}

TEST_CASE("relaxed ordering is kept for lasting buffers alone, where it is dear", "[.verbs]") {
    const Injection injection;
    api.ibv_reg_mr_iova2 = [](ibv_pd* domain, void* at, std::size_t size, std::uint64_t iova,
                              unsigned access) {
        const Instant began = os::now();
        ibv_mr* registration = real.ibv_reg_mr_iova2(domain, at, size, iova, access);
        if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) {
            ++injected;
            std::this_thread::sleep_for(50ms + 10 * (os::now() - began));
        }
        return registration;
    };
    {
        sim::VerbsPair pair;
        CHECK(injected.exchange(0) > 0);
        std::vector<std::byte> buffer(100);
        CHECK(pair.end(0).expose(buffer, Access::remote_write));
        CHECK(injected == 0);
        CHECK(pair.end(0).blocks()->take_block() != nullptr);
        CHECK(injected == 1);
    }
    Injection::renew_device();
}

TEST_CASE("queues are spread over the card's interrupts", "[.verbs]") {
    static std::atomic<unsigned> used;
    const Injection injection;
    alter_contexts([](ibv_context& context) { context.num_comp_vectors = 4; });
    api.ibv_create_cq = [](ibv_context* context, int depth, void* own, ibv_comp_channel* channel,
                           int vector) {
        if (channel != nullptr) used |= 1U << static_cast<unsigned>(vector);
        return real.ibv_create_cq(context, depth, own, channel, 0);
    };
    CHECK(sim::VerbsPair{}.end(0).limits().receives > 0);
    CHECK(used == 0b1111);
    Injection::renew_device();
}

TEST_CASE("an iWARP card is used only beside the port mapper", "[.verbs]") {
    static ibv_device card;
    const Injection injection;
    alter_contexts([](ibv_context& context) {
        card = *context.device;
        card.transport_type = IBV_TRANSPORT_IWARP;
        static ibv_device* original = nullptr;
        original = std::exchange(context.device, &card);
        api.ibv_close_device = [](ibv_context* closed) {
            if (closed->device == &card) closed->device = original;
            return real.ibv_close_device(closed);
        };
    });
    api.ibv_query_device = [](ibv_context* context, ibv_device_attr* attributes) {
        const int error = real.ibv_query_device(context, attributes);
        attributes->vendor_id = 0x1425;
        return error;
    };
    std::shared_ptr<fabric::verbs::EventLine> line;
    const int mapper = socket(AF_INET, SOCK_DGRAM, 0);
    if (!fabric::verbs::port_mapper_runs()) {
        CHECK(Hub::get().prepare(sim::next_rdma_address(), line) ==
              fabric::verbs::Failure::no_rdma);
        const sockaddr_in port{AF_INET, htons(3935), {htonl(INADDR_LOOPBACK)}, {}};
        REQUIRE(bind(mapper, reinterpret_cast<const sockaddr*>(&port), sizeof port) == 0);
    }
    CHECK(Hub::get().prepare(sim::next_rdma_address(), line) == fabric::verbs::Failure::none);
    Injection::renew_device();
    close(mapper);
}
