// Completion channels, and arming the queues that report to them.
#include "fabric/verbs/event_line.h"

#include <sys/epoll.h>

#include <algorithm>

namespace sdp::fabric::verbs {

bool CompletionQueue::create(const std::shared_ptr<Outlet>& outlet, std::uint32_t depth) {
    outlet_ = outlet;
    Device& device = *outlet->device;
    outlet->fd.refresh();
    queue_.reset(api.ibv_create_cq(device.context(), static_cast<int>(depth), this,
                                   outlet->channel.get(), device.next_completion_vector()));
    return queue_ != nullptr;
}

bool CompletionQueue::arm(Armed how) {
    std::atomic<bool>& can_be_choosy = outlet_->device->arms_for_solicited;
    if (how == Armed::solicited && !can_be_choosy) how = Armed::all;
    if (is_armed(how)) return true;
    // First, because the event may be taken before the call returns.
    armed_ = how;
    if (ibv_req_notify_cq(queue_.get(), how == Armed::solicited ? 1 : 0) == 0) return true;
    if (how == Armed::all) return false;
    armed_ = Armed::all;
    if (ibv_req_notify_cq(queue_.get(), 0) != 0) return false;
    can_be_choosy = false;
    return true;
}

bool EventLine::tell_hub(int operation, std::uint32_t events) {
    epoll_event interest{.events = events, .data = {.ptr = this}};
    return os::sys(SYS_epoll_ctl, hub_->get(), operation, fd(), &interest) == 0;
}

bool EventLine::open(const os::OwnFd& hub) {
    hub_ = &hub;
    return epoll_.adopt(os::sys(SYS_epoll_create1, EPOLL_CLOEXEC)) &&
           tell_hub(EPOLL_CTL_ADD, EPOLLIN);
}

std::shared_ptr<Outlet> EventLine::outlet_on(const std::shared_ptr<Device>& device) {
    const std::lock_guard hold{lock_};
    // Read under the lock, so that drop() comes after this or has been announced.
    if (device->lost) return nullptr;
    for (const std::shared_ptr<Outlet>& outlet : outlets_) {
        if (outlet->device == device) return outlet;
    }
    outlets_.reserve(outlets_.size() + 1);
    auto outlet = std::make_shared<Outlet>();
    outlet->device = device;
    device->refresh_descriptors();
    outlet->channel.reset(api.ibv_create_comp_channel(device->context()));
    epoll_event interest{.events = EPOLLIN, .data = {}};
    if (!outlet->channel || !outlet->fd.adopt(outlet->channel->fd) ||
        os::sys(SYS_epoll_ctl, fd(), EPOLL_CTL_ADD, outlet->fd.get(), &interest) != 0) {
        return nullptr;
    }
    return outlets_.emplace_back(std::move(outlet));
}

std::shared_ptr<Outlet> EventLine::drop(const Device& device) {
    const std::lock_guard hold{lock_};
    const auto found = std::ranges::find_if(
        outlets_, [&device](const auto& outlet) { return outlet->device.get() == &device; });
    if (found == outlets_.end()) return nullptr;
    std::shared_ptr<Outlet> outlet = std::move(*found);
    outlets_.erase(found);
    os::sys(SYS_epoll_ctl, fd(), EPOLL_CTL_DEL, outlet->fd.get(), nullptr);
    return outlet;
}

bool EventLine::borrow() {
    if (borrowed_.exchange(true)) return false;
    // It fails once the descriptor has moved, and then the hub goes on listening.
    if (tell_hub(EPOLL_CTL_MOD, 0)) return true;
    borrowed_ = false;
    return false;
}

void EventLine::give_back() {
    if (!tell_hub(EPOLL_CTL_MOD, EPOLLIN)) tell_hub(EPOLL_CTL_ADD, EPOLLIN);
    borrowed_ = false;
}

std::span<std::uint32_t> EventLine::take(std::span<std::uint32_t> cookies) {
    const ForeignCalls scope;
    const std::lock_guard hold{lock_};
    std::size_t count = 0;
    for (const std::shared_ptr<Outlet>& outlet : outlets_) {
        outlet->fd.refresh();
        ibv_cq* raw = nullptr;
        void* context = nullptr;
        while (count < cookies.size() &&
               api.ibv_get_cq_event(outlet->channel.get(), &raw, &context) == 0) {
            auto& queue = *static_cast<CompletionQueue*>(context);
            queue.armed_ = CompletionQueue::Armed::no;
            ++queue.events_;
            cookies[count++] = queue.cookie;
            // Last, since the queue's destruction waits for this.
            api.ibv_ack_cq_events(raw, 1);
        }
    }
    return cookies.first(count);
}

}  // namespace sdp::fabric::verbs
