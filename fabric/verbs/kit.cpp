// Making a kit, and making it as good as new.
#include "fabric/verbs/kit.h"

namespace sdp::fabric::verbs {
namespace {

constexpr std::uint32_t fewest_requests = 16;
constexpr std::size_t buffer_bytes = SendWindow::ring_bytes + Kit::receives * Kit::message_bytes;
constexpr std::size_t beacon_bytes = 2;

}  // namespace

Kit::Kit(std::shared_ptr<Device> on, EventLine& reporting_to, bool relaxed_ordering)
    : device{std::move(on)},
      line{reporting_to},
      ordering{relaxed_ordering ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0U} {}

Kit::~Kit() {
    device->refresh_descriptors();
    if (blocks) blocks->unregister();
}

Failure Kit::open() {
    device->refresh_descriptors();
    registrations = 0;
    if (domain_) return pair.create(*device, *domain_);
    const ibv_device_attr& limits = device->attributes();
    const auto deepest = static_cast<std::uint32_t>(std::min(limits.max_qp_wr, limits.max_cqe));
    if (deepest < fewest_requests || limits.max_sge < 2 || limits.max_qp_rd_atom < 1 ||
        limits.max_qp_init_rd_atom < 1) {
        return Failure::no_rdma;
    }
    depth = std::min(deepest, SendWindow::most_requests);
    const std::shared_ptr<Outlet> outlet = line.outlet_on(device);
    domain_.reset(api.ibv_alloc_pd(device->context()));
    buffers_ = map_for_device(buffer_bytes + beacon_bytes);
    if (!outlet || !domain_ || !buffers_) return Failure::no_resources;
    charge_.set(buffer_bytes);
    if (ordering != 0 && device->relaxed_ordering_is_cheap(*domain_)) brief_ordering_ = ordering;
    buffers_registration_ = register_memory(*domain_, {buffers_.data(), buffer_bytes},
                                            IBV_ACCESS_LOCAL_WRITE | ordering);
    if (!buffers_registration_) return pinning_failure(errno);
    beacon_ = register_memory(*domain_, {buffers_.data() + buffer_bytes, beacon_bytes},
                              IBV_ACCESS_REMOTE_READ | device->read_target_access());
    if (!beacon_) return pinning_failure(errno);
    registrations = 2;
    blocks = std::make_shared<BlockPool>(*domain_, ordering);
    const Failure failure = pair.create_queues(outlet, depth, receives);
    return failure != Failure::none ? failure : pair.create(*device, *domain_);
}

bool Kit::clean() {
    last_awaited.reset();
    // iWARP has no way back from the error state. Elsewhere, the last peer's host would refuse the
    // same number as stale, until that peer had let go of its end.
    if (!pair.destroy()) return false;
    blocks->give_all_back();
    if (BlockPool::is_scarce()) blocks->trim();
    return open() == Failure::none;
}

void Kit::hang_up() {
    if (!id) return;
    {
        const Hub::Locked locked;
        id->context = nullptr;
    }
    Hub::get().in_background([ended = id.release()] { IdDestroyer{}(ended); });
}

// After a bond's failover the queue pair may stay on the link that went down, so even a change of
// address ends the connection.
bool Kit::on_cm_event(const rdma_cm_event& /*event*/) noexcept {
    alarmed = true;
    return true;
}

bool Kit::on_device_event(const Device& source, const ibv_async_event* event) noexcept {
    if (&source != device.get()) return false;
    const bool is_fatal = event == nullptr || pair.is_subject_of(*event);
    if (is_fatal) is_spoilt = true;
    const bool concerned =
        is_fatal || (event->event_type == IBV_EVENT_PORT_ERR && event->element.port_num == port);
    if (concerned) alarmed = true;
    return concerned;
}

}  // namespace sdp::fabric::verbs
