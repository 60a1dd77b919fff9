// Listening, dialling, and the connection manager's events in between.
#include "fabric/verbs/connector.h"

#include <algorithm>
#include <cstring>

namespace sdp::fabric::verbs {
namespace {

constexpr int resolve_milliseconds = 2000;
constexpr std::size_t most_waiting_requests = 4;
constexpr int most_binds = 16;
// A transfer's Read and a probe.
constexpr int wanted_reads = 2;
// 7 would mean for ever.
constexpr std::uint8_t retries = 6;

// On iWARP a listener is a TCP listener, which may share its port only with consenting sockets.
class SharedPort {
public:
    explicit SharedPort(int socket) : socket_{socket} {
        socklen_t size = sizeof before_;
        if (socket >= 0) os::sys(SYS_getsockopt, socket, SOL_SOCKET, SO_REUSEADDR, &before_, &size);
        set(1);
    }
    SharedPort(const SharedPort&) = delete;
    SharedPort& operator=(const SharedPort&) = delete;
    ~SharedPort() { set(0); }

private:
    void set(int value) const {
        if (before_ != 0) return;
        os::sys(SYS_setsockopt, socket_, SOL_SOCKET, SO_REUSEADDR, &value, sizeof value);
    }

    int socket_;
    int before_ = 1;
};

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

}  // namespace

Connector::~Connector() {
    if (origin_.inherited()) return;
    if (dial_) {
        const Hub::Locked locked;
        dial_->keep(std::move(id_), std::move(channel_));
    }
    dial_.reset();
    channel_.reset();
    const Hub::Locked locked;
    events_.clear();
    id_.reset();
    listener_.reset();
}

void Connector::fail(Failure failure) {
    state_ = State::failed;
    failure_ = failure;
}

void Connector::open_device(const Address& own) {
    const Hub::Locked locked;
    Address any_port = own;
    any_port.v4.sin_port = 0;
    const CmId id = Hub::get().create_id(nullptr, RDMA_PS_UDP);
    std::shared_ptr<Device> device;
    if (id && api.rdma_bind_addr(id.get(), &any_port.any) == 0) Hub::get().find_device(*id, device);
}

void Connector::listen(const Address& own, int tcp_socket) {
    const Hub::Locked locked;
    Address address = own;
    listener_ = Hub::get().create_id(this);
    if (!listener_ || api.rdma_bind_addr(listener_.get(), &address.any) != 0) {
        return fail(failure_of(errno));
    }
    std::shared_ptr<Device> device;
    const Failure failure = Hub::get().find_device(*listener_, device);
    if (failure != Failure::none) return fail(failure);
    const SharedPort shared{device->is_iwarp() ? tcp_socket : -1};
    if (api.rdma_listen(listener_.get(), most_waiting_requests) != 0) fail(failure_of(errno));
}

void Connector::dial(const Address& own, const Address& peer, ConstBytes private_data) {
    const Hub::Locked locked;
    dialling_ = true;
    own_data_.assign(private_data.begin(), private_data.end());
    own_ = own;
    own_.v4.sin_port = 0;  // IPv6 has its port in the same place
    peer_ = peer;
    // This host's outgoing TCP connections get even ports, and will want to listen on them.
    for (int binds = 0; binds < most_binds && (!id_ || !has_odd_port(*id_)); ++binds) {
        id_ = Hub::get().create_id(this);
        if (!id_ || api.rdma_bind_addr(id_.get(), &own_.any) != 0) return fail(failure_of(errno));
    }
    std::shared_ptr<Device> device;
    const Failure failure = Hub::get().find_device(*id_, device);
    if (failure != Failure::none) return fail(failure);
    if (api.rdma_resolve_addr(id_.get(), nullptr, &peer_.any, resolve_milliseconds) != 0) {
        fail(failure_of(errno));
    }
}

void Connector::on_cm_event(const rdma_cm_event& event) {
    const rdma_conn_param& peer = event.param.conn;
    const auto* data = static_cast<const std::byte*>(peer.private_data);
    CmId request;
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        request.reset(event.id);
        request->context = nullptr;
        // Destroying a request refuses it.
        if (id_ || events_.size() >= most_waiting_requests) return;
    }
    events_.push_back({event.event,
                       std::move(request),
                       peer.initiator_depth,
                       peer.responder_resources,
                       {data, data + peer.private_data_len}});
}

Connector::State Connector::step() {
    const Hub::Locked locked;
    if (const std::optional<int> error = dial_ ? dial_->result() : std::nullopt) {
        dial_.reset();
        if (*error != 0) fail(failure_of(*error));
    }
    while (state_ == State::waiting && !dial_ && !events_.empty()) {
        handle(events_.front());
        events_.pop_front();
    }
    return state_;
}

void Connector::handle(Event& event) {
    switch (event.type) {
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            return on_request(event);
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            if (api.rdma_resolve_route(id_.get(), resolve_milliseconds) != 0)
                fail(failure_of(errno));
            return;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            return on_route();
        case RDMA_CM_EVENT_CONNECT_RESPONSE:
            if (!channel_->pair_.make_ready(*id_, std::min(reads_out_, event.reads_out),
                                            reads_in_) ||
                api.rdma_establish(id_.get()) != 0) {
                return fail(Failure::refused);
            }
            [[fallthrough]];
        case RDMA_CM_EVENT_ESTABLISHED:
            if (dialling_) peer_data_ = std::move(event.private_data);
            state_ = State::connected;
            return;
        case RDMA_CM_EVENT_ADDR_CHANGE:
            return;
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

void Connector::note_addresses() {
    std::memcpy(&own_, &id_->route.addr.src_storage, sizeof own_);
    std::memcpy(&peer_, &id_->route.addr.dst_storage, sizeof peer_);
}

// The receives are posted here, before the peer can know of the queue pair.
bool Connector::open_channel() {
    channel_ = std::make_unique<VerbsChannel>(options_);
    const Failure failure = channel_->open(*id_);
    if (failure != Failure::none) {
        fail(failure);
        return false;
    }
    const ibv_device_attr& device = channel_->device_->attributes();
    reads_out_ = std::min<int>(reads_out_, device.max_qp_init_rd_atom);
    reads_in_ = std::min<int>(reads_in_, device.max_qp_rd_atom);
    return true;
}

rdma_conn_param Connector::parameters(ConstBytes private_data) const {
    rdma_conn_param wish{};
    wish.private_data = private_data.data();
    wish.private_data_len = static_cast<std::uint8_t>(private_data.size());
    wish.responder_resources = reads_in_;
    wish.initiator_depth = reads_out_;
    wish.retry_count = retries;
    wish.rnr_retry_count = retries;
    wish.qp_num = channel_->pair_.number();
    return wish;
}

void Connector::on_route() {
    note_addresses();
    reads_out_ = reads_in_ = wanted_reads;
    if (!open_channel()) return;
    rdma_conn_param wish = parameters(own_data_);
    // siw makes its TCP connection within the call, which a silent host draws out for minutes.
    if (channel_->device_->is_siw()) {
        dial_ = BackgroundDial::start(*id_, wish);
        if (!dial_) fail(Failure::no_resources);
    } else if (api.rdma_connect(id_.get(), &wish) != 0) {
        fail(failure_of(errno));
    }
}

void Connector::on_request(Event& event) {
    if (id_) return;
    id_ = std::move(event.request);
    id_->context = static_cast<Watcher*>(this);
    peer_data_ = std::move(event.private_data);
    reads_out_ = std::clamp<int>(event.reads_out, 1, wanted_reads);
    reads_in_ = std::clamp<int>(event.reads_in, 1, wanted_reads);
    note_addresses();
    state_ = State::requested;
}

void Connector::accept(ConstBytes private_data) {
    const Hub::Locked locked;
    state_ = State::waiting;
    if (!open_channel()) return;
    rdma_conn_param wish = parameters(private_data);
    if (!channel_->pair_.make_ready(*id_, reads_out_, reads_in_) ||
        api.rdma_accept(id_.get(), &wish) != 0) {
        fail(Failure::refused);
    }
}

void Connector::reject() {
    const Hub::Locked locked;
    api.rdma_reject(id_.get(), nullptr, 0);
    id_.reset();
    std::erase_if(events_, [](const Event& event) { return !event.request; });
    state_ = State::waiting;
}

std::unique_ptr<VerbsChannel> Connector::take() {
    const Hub::Locked locked;
    channel_->adopt(std::move(id_));
    // The peer may have left again already.
    for (const Event& event : events_) {
        rdma_cm_event late{};
        late.event = event.type;
        if (!event.request) channel_->on_cm_event(late);
    }
    events_.clear();
    listener_.reset();
    return std::move(channel_);
}

}  // namespace sdp::fabric::verbs
