// Listening, dialling, and the connection manager's events in between.
#include "fabric/verbs/attempt.h"

#include <algorithm>
#include <cstring>

#include "fabric/verbs/depot.h"

namespace sdp::fabric::verbs {
namespace {

constexpr int resolve_milliseconds = 2000;
constexpr std::size_t most_waiting_requests = 4;
constexpr int most_binds = 16;
// The pieces of a Read. More wait in the send queue.
constexpr int wanted_reads = SendWindow::most_pieces;
// Credits keep receives posted, so this only bounds a fault. 7 would mean for ever.
constexpr std::uint8_t not_ready_retries = 6;

bool has_odd_port(const rdma_cm_id& id) { return ntohs(id.route.addr.src_sin.sin_port) % 2 == 1; }

Failure failure_of(int error) {
    switch (error) {
        case EADDRINUSE:
            return Failure::port_busy;
        case ECONNREFUSED:
        case ECONNRESET:
            return Failure::refused;
        case ETIMEDOUT:
        case EHOSTUNREACH:
            return Failure::unreachable;
        case ENOMEM:
        case EMFILE:
            return Failure::no_resources;
        default:
            return Failure::no_rdma;
    }
}

// As long as InfiniBand's transport goes on trying, so that iWARP gives up no later.
Duration probe_patience(const Terms& terms) {
    const Duration each_try{4096L << terms.timeout};
    return std::max<Duration>(each_try * (terms.retries + 1), std::chrono::seconds{2});
}

}  // namespace

Attempt::Attempt(Options options)
    : options_{std::move(options)},
      terms_{.timeout = options_.timeout, .retries = options_.retries} {
    cookie = options_.cookie;
}

Attempt::~Attempt() {
    id_.reset();
    listener_.reset();
    while (const std::optional<Event> event = next_event()) CmId{event->request}.reset();
}

void Attempt::fail(Failure cause) {
    state = State::failed;
    failure = cause;
}

bool Attempt::bind(CmId& id) {
    id.reset();
    const Hub::Locked locked;
    id = Hub::get().create_id(this);
    // It chooses RoCE's lossless class, if the program has. It must be set before a route is found.
    std::uint8_t traffic_class = options_.traffic_class;
    if (id && traffic_class != 0)
        api.rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1);
    if (id && api.rdma_bind_addr(id.get(), &own.any) == 0) return true;
    fail(failure_of(errno));
    return false;
}

// On iWARP, listening and connecting wait for the port mapper. Neither holds a lock meanwhile.
void Attempt::listen() {
    if (bind(listener_) && api.rdma_listen(listener_.get(), most_waiting_requests) != 0)
        fail(failure_of(errno));
}

void Attempt::dial() {
    own.v4.sin_port = 0;  // IPv6 has its port in the same place
    // This host's outgoing TCP connections get even ports, and will want to listen on them.
    for (int binds = 0; binds < most_binds && (!id_ || !has_odd_port(*id_)); ++binds) {
        if (!bind(id_)) return;
    }
    const Hub::Locked locked;
    if (api.rdma_resolve_addr(id_.get(), nullptr, &peer.any, resolve_milliseconds) != 0)
        fail(failure_of(errno));
}

// --- Events ---

bool Attempt::on_cm_event(const rdma_cm_event& event) noexcept {
    const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    if (waiting_ >= (is_request ? most_waiting_requests : events_.size())) return false;
    const rdma_conn_param& wish = event.param.conn;
    const auto* data = static_cast<const std::byte*>(wish.private_data);
    events_[waiting_++] = {event.event, is_request ? event.id : nullptr, wish.initiator_depth,
                           wish.responder_resources,
                           PrivateData{{data, data != nullptr ? wish.private_data_len : 0U}}};
    return true;
}

bool Attempt::has_events() {
    const Hub::Locked locked;
    return waiting_ > 0;
}

std::optional<Attempt::Event> Attempt::next_event() {
    const Hub::Locked locked;
    if (waiting_ == 0) return std::nullopt;
    const Event first = events_.front();
    std::shift_left(events_.begin(), events_.begin() + static_cast<long>(waiting_--), 1);
    return first;
}

void Attempt::follow_events() {
    while (state == State::waiting && !abandoned) {
        const std::optional<Event> event = next_event();
        if (!event) return;
        follow(*event);
    }
}

void Attempt::follow(const Event& event) {
    switch (event.type) {
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            return on_request(event);
        case RDMA_CM_EVENT_ADDR_RESOLVED: {
            // It may ask ibacm, and wait for ever.
            const Hub::SlowCall slow;
            if (api.rdma_resolve_route(id_.get(), resolve_milliseconds) != 0)
                fail(failure_of(errno));
            return;
        }
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            return on_route();
        case RDMA_CM_EVENT_CONNECT_RESPONSE:
            return on_response(event);
        case RDMA_CM_EVENT_ESTABLISHED:
            if (!listener_) peer_data = event.data;
            if (!channel_) return fail(Failure::refused);
            state = State::connected;
            return;
        case RDMA_CM_EVENT_ADDR_CHANGE:
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR:
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            return fail(Failure::no_rdma);
        case RDMA_CM_EVENT_UNREACHABLE:
            return fail(Failure::unreachable);
        default:
            return fail(Failure::refused);
    }
}

// --- Connecting ---

void Attempt::note_addresses() {
    std::memcpy(&own, &id_->route.addr.src_storage, sizeof own);
    std::memcpy(&peer, &id_->route.addr.dst_storage, sizeof peer);
}

// The receives are posted here, before the peer can know of the queue pair.
bool Attempt::open_channel() {
    std::shared_ptr<Device> device;
    Failure cause = Failure::none;
    {
        const Hub::Locked locked;
        cause = Hub::get().find_device(*id_, device);
    }
    KitLoan kit{nullptr, nullptr};
    if (cause == Failure::none) {
        cause = Hub::get().depot().lend(device, *options_.line, options_.relaxed_ordering, cookie,
                                        id_->port_num, kit);
    }
    if (cause == Failure::none) {
        Kit& lent = *kit;
        const bool ready = lent.pair.initialise(*id_);
        if (ready)
            channel_ = std::make_unique<VerbsChannel>(std::move(kit), probe_patience(terms_));
        if (!ready || channel_->broken()) {
            lent.is_spoilt = true;
            cause = Failure::no_resources;
        }
    }
    if (cause != Failure::none) {
        fail(cause);
        return false;
    }
    const ibv_device_attr& limits = device->attributes();
    terms_.reads_out = std::min<int>(terms_.reads_out, limits.max_qp_init_rd_atom);
    terms_.reads_in = std::min<int>(terms_.reads_in, limits.max_qp_rd_atom);
    return true;
}

rdma_conn_param Attempt::parameters() {
    rdma_conn_param wish{};
    wish.private_data = own_data.bytes.data();
    wish.private_data_len = static_cast<std::uint8_t>(own_data.size);
    wish.responder_resources = terms_.reads_in;
    wish.initiator_depth = terms_.reads_out;
    wish.retry_count = terms_.retries;
    wish.rnr_retry_count = not_ready_retries;
    wish.qp_num = channel_->kit().pair.number();
    return wish;
}

// siw makes its TCP connection within rdma_connect, which a silent host draws out for minutes.
void Attempt::on_route() {
    note_addresses();
    terms_.reads_out = terms_.reads_in = wanted_reads;
    if (!open_channel()) return;
    channel_->kit().pair.trade_vendor_options(*id_, false);
    rdma_conn_param wish = parameters();
    std::atomic<int>& connects = Hub::get().connects_under_way;
    if (++connects > Crew::most_connects) {
        fail(Failure::no_resources);
    } else if (api.rdma_connect(id_.get(), &wish) != 0) {
        fail(failure_of(errno));
    }
    --connects;
}

void Attempt::on_response(const Event& event) {
    QueuePair& pair = channel_->kit().pair;
    terms_.reads_out = std::min(terms_.reads_out, event.reads_out);
    pair.trade_vendor_options(*id_, true);
    if (!pair.make_ready(*id_, terms_) || api.rdma_establish(id_.get()) != 0)
        return fail(Failure::refused);
    peer_data = event.data;
    state = State::connected;
}

void Attempt::on_request(const Event& event) {
    CmId request{event.request};
    // Destroying a request refuses it.
    if (id_) return;
    id_ = std::move(request);
    peer_data = event.data;
    terms_.reads_out = std::clamp<int>(event.reads_out, 1, wanted_reads);
    terms_.reads_in = std::clamp<int>(event.reads_in, 1, wanted_reads);
    note_addresses();
    state = State::requested;
}

void Attempt::accept() {
    state = State::waiting;
    if (!open_channel()) return;
    {
        const Hub::Locked locked;
        id_->context = static_cast<Watcher*>(this);
    }
    QueuePair& pair = channel_->kit().pair;
    pair.trade_vendor_options(*id_, true);
    if (!pair.make_ready(*id_, terms_)) return fail(Failure::refused);
    // Only now does the card say which of the options it has taken.
    pair.trade_vendor_options(*id_, false);
    rdma_conn_param wish = parameters();
    if (api.rdma_accept(id_.get(), &wish) != 0) fail(Failure::refused);
}

void Attempt::reject() {
    api.rdma_reject(id_.get(), nullptr, 0);
    id_.reset();
    state = State::waiting;
}

std::unique_ptr<VerbsChannel> Attempt::take() {
    const Hub::Locked locked;
    Kit& kit = channel_->kit();
    kit.id = std::move(id_);
    kit.id->context = static_cast<Watcher*>(&kit);
    // The peer may have left again already.
    for (const Event& event : std::span{events_}.first(waiting_)) {
        if (event.request == nullptr) kit.alarmed = true;
    }
    return std::move(channel_);
}

}  // namespace sdp::fabric::verbs
