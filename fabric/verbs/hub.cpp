// Opening devices as they are needed, and passing on their events.
#include "fabric/verbs/hub.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <new>

namespace sdp::fabric::verbs {
namespace {

// No connection fits in this, and libibverbs prints a warning when it starts with no more.
constexpr std::size_t hopeless_locked_memory = 32 << 10;

constexpr Duration retirement = std::chrono::seconds{1};

constinit os::Lock hub_lock;
constinit Hub* the_hub = nullptr;
// Lets open() answer without the lock, which setting up a queue pair holds for milliseconds.
constinit std::atomic<bool> is_open{false};

}  // namespace

Hub::Locked::Locked() : hold_{hub_lock} {
    if (the_hub == nullptr) return;
    the_hub->events_fd_.refresh();
    for (const auto& entry : the_hub->entries_) entry->device->refresh_descriptors();
}

Hub& Hub::get() noexcept { return *the_hub; }

bool Hub::possible() noexcept {
    return os::sys(SYS_faccessat, AT_FDCWD, "/dev/infiniband/rdma_cm", F_OK) == 0;
}

Failure Hub::open() {
    if (is_open) return Failure::none;
    const Locked locked;
    if (the_hub != nullptr) return Failure::none;
    if (!possible()) return Failure::no_rdma;
    if (locked_memory_limit() <= hopeless_locked_memory) return Failure::locked_memory;
    if (!load_libraries()) return Failure::no_rdma;
    auto hub = std::make_unique<Hub>();
    const Failure failure = hub->start();
    if (failure != Failure::none) return failure;
    the_hub = hub.release();
    is_open = true;
    return Failure::none;
}

Failure Hub::start() {
    events_.reset(api.rdma_create_event_channel());
    if (!events_) return errno == EMFILE ? Failure::no_resources : Failure::no_rdma;
    const bool ready = events_fd_.adopt(events_->fd) &&
                       epoll_.adopt(os::sys(SYS_epoll_create1, EPOLL_CLOEXEC)) &&
                       timer_.adopt(os::sys(SYS_timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC)) &&
                       watch(events_fd_.get()) && watch(timer_.get());
    return ready ? Failure::none : Failure::no_resources;
}

bool Hub::watch(int fd) {
    epoll_event interest{.events = EPOLLIN, .data = {}};
    return os::sys(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_ADD, fd, &interest) == 0;
}

CmId Hub::create_id(Watcher* watcher, rdma_port_space ports) {
    rdma_cm_id* id = nullptr;
    if (api.rdma_create_id(events_.get(), &id, watcher, ports) != 0) return nullptr;
    return CmId{id};
}

Failure Hub::find_device(rdma_cm_id& id, std::shared_ptr<Device>& device) {
    if (id.verbs == nullptr) return Failure::no_rdma;
    for (const auto& entry : entries_) {
        if (entry->anchor->verbs != id.verbs) continue;
        device = entry->device;
        return Failure::none;
    }
    auto entry = std::make_unique<Entry>();
    sockaddr_in6 any_port = id.route.addr.src_sin6;  // IPv4 has its port in the same place
    any_port.sin6_port = 0;
    // Among TCP's ports it could take one that a connection needs to listen on.
    entry->anchor = create_id(nullptr, RDMA_PS_UDP);
    if (!entry->anchor) return Failure::no_resources;
    if (api.rdma_bind_addr(entry->anchor.get(), reinterpret_cast<sockaddr*>(&any_port)) != 0 ||
        entry->anchor->verbs != id.verbs) {
        return Failure::no_rdma;
    }
    entry->device = std::make_shared<Device>();
    const Failure failure = entry->device->open(id.verbs->device);
    if (failure != Failure::none) return failure;
    if (!watch(entry->device->completions_fd())) return Failure::no_resources;
    // In a child these numbers are long closed, and may be the application's by now.
    static constinit std::array<ibv_context*, 64> guarded{};
    if (std::ranges::count(guarded, id.verbs) == 0 && std::ranges::count(guarded, nullptr) > 0) {
        *std::ranges::find(guarded, nullptr) = id.verbs;
        entry->manager_fds[0].guard(id.verbs->cmd_fd);
        entry->manager_fds[1].guard(id.verbs->async_fd);
    }
    device = entry->device;
    entries_.push_back(std::move(entry));
    return Failure::none;
}

// Setting the timer also makes it unreadable again.
void Hub::set_timer(Instant when) {
    const itimerspec time{.it_interval = {}, .it_value = os::to_timespec(when.time_since_epoch())};
    os::sys(SYS_timerfd_settime, timer_.get(), TFD_TIMER_ABSTIME, &time, nullptr);
}

void Hub::retire(CompletionQueue queue, const std::shared_ptr<Device>& device) noexcept try {
    if (!queue) return;
    queue->cq_context = nullptr;
    retired_.push_back({os::now() + retirement, device, std::move(queue)});
    if (retired_.size() == 1) set_timer(retired_.front().due);
} catch (const std::bad_alloc&) {
    return;  // the queue has gone at once
}

void Hub::destroy_retired() {
    if (retired_.empty()) return;
    const Instant now = os::now();
    if (retired_.front().due > now) return;
    while (!retired_.empty() && retired_.front().due <= now) retired_.pop_front();
    set_timer(retired_.empty() ? Instant{} : retired_.front().due);
}

Watcher* Hub::next_cm_event() {
    rdma_cm_event* event = nullptr;
    while (api.rdma_get_cm_event(events_.get(), &event) == 0) {
        // Acknowledge first, since an id with an open event cannot be destroyed.
        rdma_cm_event copy = *event;
        std::array<std::byte, UINT8_MAX> private_data{};
        if (copy.param.conn.private_data == nullptr) copy.param.conn.private_data_len = 0;
        std::copy_n(static_cast<const std::byte*>(copy.param.conn.private_data),
                    copy.param.conn.private_data_len, private_data.begin());
        copy.param.conn.private_data = private_data.data();
        api.rdma_ack_cm_event(event);

        if (auto* watcher = static_cast<Watcher*>(copy.id->context)) {
            watcher->on_cm_event(copy);
            return watcher;
        }
        if (copy.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
            std::erase_if(entries_,
                          [&](const auto& each) { return each->anchor.get() == copy.id; });
        }
    }
    // After a change of credentials the event stays queued, and would wake us for ever.
    if (errno == EACCES)
        os::sys(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_DEL, events_fd_.get(), nullptr);
    return nullptr;
}

Watcher* Hub::next_completion_event() {
    for (const auto& entry : entries_) {
        ibv_cq* queue = nullptr;
        void* context = nullptr;
        while (api.ibv_get_cq_event(entry->device->completions(), &queue, &context) == 0) {
            api.ibv_ack_cq_events(queue, 1);
            if (auto* watcher = static_cast<Watcher*>(context)) {
                watcher->on_completion_event(*queue);
                return watcher;
            }
        }
    }
    return nullptr;
}

std::span<std::uint64_t> Hub::dispatch(std::span<std::uint64_t> cookies) {
    const Locked locked;
    destroy_retired();
    std::size_t count = 0;
    // Half each, so that neither kind can starve the other.
    while (count < cookies.size() / 2) {
        const Watcher* watcher = next_completion_event();
        if (watcher == nullptr) break;
        cookies[count++] = watcher->cookie();
    }
    while (count < cookies.size()) {
        const Watcher* watcher = next_cm_event();
        if (watcher == nullptr) break;
        cookies[count++] = watcher->cookie();
    }
    return cookies.first(count);
}

void Hub::before_fork() noexcept { hub_lock.lock(); }

void Hub::after_fork_in_parent() noexcept { hub_lock.unlock(); }

void Hub::after_fork_in_child() noexcept {
    hub_lock.reset();
    the_hub = nullptr;
    is_open = false;
    ++generation;
}

}  // namespace sdp::fabric::verbs
