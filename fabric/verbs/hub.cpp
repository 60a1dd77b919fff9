// Opening devices as they are needed, and passing on their events.
#include "fabric/verbs/hub.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "fabric/verbs/depot.h"
#include "fabric/verbs/host.h"
#include "os/limits.h"
#include "os/nap.h"

namespace sdp::fabric::verbs {
namespace {

// No connection fits in this, and libibverbs prints a warning when it starts with no more.
constexpr std::size_t hopeless_locked_memory = 32 << 10;
// A flood of one kind must not starve the others.
constexpr int most_events_at_once = 32;

constinit os::Lock hub_lock;
constinit Hub* the_hub = nullptr;
// Lets open() answer without the lock.
constinit std::atomic<bool> is_open{false};
constinit std::atomic<int> slow_calls{0};
// A thread that the fork left behind may have held one of librdmacm's locks.
constinit bool library_is_spoilt = false;
// librdmacm's contexts whose descriptors this process or an ancestor has guarded. In a child those
// numbers are long closed, and may be the application's by now.
constinit std::array<ibv_context*, 64> guarded{};

Address without_port(Address address) {
    address.v4.sin_port = 0;  // IPv6 has its port in the same place
    return address;
}

}  // namespace

struct Hub::Entry {
    std::shared_ptr<Device> device;  // null after a fatal error, until it is needed again
    // librdmacm makes a protection domain for a device's first id, and frees it with the last.
    // It would try that on its parent's context in a child, unless one id stays for ever.
    CmId anchor;
    std::array<os::OwnFd, 2> manager_fds;
    std::vector<Address> addresses;  // that are known to lead to it
};

void IdDestroyer::operator()(rdma_cm_id* id) const noexcept {
    if (origin.inherited()) return;
    const ForeignCalls scope;
    {
        const Hub::Locked locked;
        id->context = nullptr;
    }
    const Hub::SlowCall slow;
    api.rdma_destroy_id(id);
}

Hub::Locked::Locked() : hold_{hub_lock} {
    if (the_hub != nullptr) the_hub->events_fd_.refresh();
}

Hub::SlowCall::SlowCall() {
    const Locked locked;
    ++slow_calls;
}

Hub::SlowCall::~SlowCall() { --slow_calls; }

Hub::Hub() : depot_{std::make_unique<Depot>()} {}

Hub::~Hub() = default;

Hub& Hub::get() noexcept { return *the_hub; }

// --- Opening ---

bool Hub::possible() noexcept {
    return os::sys(SYS_faccessat, AT_FDCWD, "/dev/infiniband/rdma_cm", F_OK) == 0;
}

Failure Hub::open() {
    if (is_open) return Failure::none;
    const Locked locked;
    if (the_hub != nullptr) return Failure::none;
    if (!possible()) return Failure::no_rdma;
    if (locked_memory_limit() <= hopeless_locked_memory) return Failure::locked_memory;
    if (library_is_spoilt) return Failure::no_resources;
    if (!load_libraries()) return Failure::no_rdma;
    if (!fork_is_safe()) return Failure::old_kernel;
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

// One may have moved to another card, as in a bond's failover.
void Hub::forget_addresses() {
    for (const auto& entry : entries_) entry->addresses.clear();
}

Failure Hub::find_device(rdma_cm_id& id, std::shared_ptr<Device>& device) {
    if (id.verbs == nullptr) return Failure::no_rdma;
    auto found =
        std::ranges::find(entries_, id.verbs, [](auto& each) { return each->anchor->verbs; });
    if (found == entries_.end()) {
        forget_addresses();
        return Failure::no_rdma;
    }
    Entry& entry = **found;
    if (!entry.device) {
        auto fresh = std::make_shared<Device>();
        const Failure failure = fresh->open(id.verbs->device);
        if (failure != Failure::none) return failure;
        if (!watch(fresh->async_fd())) return Failure::no_resources;
        entry.device = std::move(fresh);
    }
    device = entry.device;
    return Failure::none;
}

// Its own, or one that nobody uses, or a new one, or the one with the fewest users.
std::shared_ptr<EventLine> Hub::choose_line() {
    const long thread = os::sys(SYS_gettid);
    auto chosen = std::ranges::find(lines_, thread, [](auto& each) { return each->thread.load(); });
    if (chosen != lines_.end()) return *chosen;
    chosen = std::ranges::min_element(lines_, {}, [](auto& each) { return each.use_count(); });
    const long most_lines = std::clamp(os::descriptor_limit() / 128, 1L, 256L);
    if ((chosen == lines_.end() || chosen->use_count() > 1) && std::ssize(lines_) < most_lines) {
        lines_.reserve(lines_.size() + 1);
        auto line = std::make_shared<EventLine>();
        if (!line->open(epoll_)) return lines_.empty() ? nullptr : lines_.front();
        chosen = lines_.insert(lines_.end(), std::move(line));
    }
    if (chosen->use_count() == 1) (*chosen)->thread = thread;
    return *chosen;
}

Failure Hub::prepare(const Address& own, std::shared_ptr<EventLine>& line,
                     std::shared_ptr<Device>* on) {
    Address address = without_port(own);
    const auto knows_address = [&address](const std::shared_ptr<Entry>& entry) {
        return std::ranges::any_of(entry->addresses, [&address](const Address& each) {
            return std::memcmp(&each.v6, &address.v6, sizeof each.v6) == 0;
        });
    };
    // These may have to be destroyed, once the hub is unlocked.
    CmId id;
    std::shared_ptr<Entry> fresh;
    std::optional<Locked> locked{std::in_place};
    auto found = std::ranges::find_if(entries_, knows_address);
    if (found == entries_.end()) {
        // Among TCP's ports it could take one that a connection needs to listen on.
        id = create_id(nullptr, RDMA_PS_UDP);
        if (!id) return Failure::no_resources;
        if (api.rdma_bind_addr(id.get(), &address.any) != 0 || id->verbs == nullptr)
            return Failure::no_rdma;
        ibv_context* const context = id->verbs;
        found =
            std::ranges::find(entries_, context, [](auto& each) { return each->anchor->verbs; });
        if (found == entries_.end()) {
            fresh = std::make_shared<Entry>();
            fresh->anchor = std::move(id);
            found = entries_.insert(entries_.end(), fresh);
        }
        if (std::ranges::count(guarded, context) == 0 && std::ranges::count(guarded, nullptr) > 0) {
            *std::ranges::find(guarded, nullptr) = context;
            (*found)->manager_fds[0].guard(context->cmd_fd);
            (*found)->manager_fds[1].guard(context->async_fd);
        }
        (*found)->addresses.push_back(address);
    }
    std::shared_ptr<Device> device;
    const Failure failure = find_device(*(*found)->anchor, device);
    if (failure != Failure::none) return failure;
    line = choose_line();
    if (on != nullptr) *on = device;
    if (!line || !line->outlet_on(device)) return Failure::no_resources;
    locked.reset();
    const bool needs_mapper = device->is_iwarp() && !device->is_siw();
    return needs_mapper && !port_mapper_runs() ? Failure::no_rdma : Failure::none;
}

// --- Events ---

// Setting the timer also makes it unreadable again.
void Hub::wake_at(Instant when) noexcept {
    if (when >= timer_due_ && when != never) return;
    timer_due_ = when;
    const itimerspec time{
        .it_interval = {},
        .it_value = when == never ? timespec{} : os::to_timespec(when.time_since_epoch())};
    os::sys(SYS_timerfd_settime, timer_.get(), TFD_TIMER_ABSTIME, &time, nullptr);
}

void Hub::note(std::uint32_t cookie) noexcept try {
    announced_.push_back(cookie);
} catch (const std::bad_alloc&) {
    return;  // its owner looks at its next deadline
}

void Hub::announce(std::uint32_t cookie) noexcept {
    const Locked locked;
    note(cookie);
    wake_at(os::now());
}

void Hub::tell_watchers(const Device& device, const ibv_async_event* event) {
    for (Watcher* watcher : watchers) {
        if (watcher->on_device_event(device, event)) note(watcher->cookie);
    }
}

void Hub::lose_device(Entry& entry) {
    if (!entry.device) return;
    Device& device = *entry.device;
    device.lost = true;
    tell_watchers(device, nullptr);
    os::sys(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_DEL, device.async_fd(), nullptr);
    for (const auto& line : lines_) leftovers_.push_back(line->drop(device));
    leftovers_.push_back(std::move(entry.device));
}

// The kernel lets a software device go only once every context on it is closed, and librdmacm
// would keep its own until it next lists the devices.
void Hub::remove_device(const rdma_cm_id* anchor) {
    const auto found =
        std::ranges::find(entries_, anchor, [](auto& each) { return each->anchor.get(); });
    if (found == entries_.end()) return;
    Entry& entry = **found;
    leftovers_.push_back(*found);
    lose_device(entry);
    entries_.erase(found);
    const std::array fields{&anchor->verbs->cmd_fd, &anchor->verbs->async_fd};
    for (std::size_t i = 0; i < fields.size(); ++i) {
        const int fd = entry.manager_fds[i].get();
        entry.manager_fds[i].close();
        *fields[i] = -1;
        if (fd >= 0) os::sys(SYS_close, fd);
    }
    std::ranges::replace(guarded, anchor->verbs, nullptr);
}

void Hub::take_device_events(Entry& entry) {
    for (int taken = 0; entry.device && taken < most_events_at_once; ++taken) {
        entry.device->refresh_descriptors();
        ibv_async_event event{};
        if (api.ibv_get_async_event(entry.device->context(), &event) != 0) {
            if (errno != EAGAIN) lose_device(entry);
            return;
        }
        tell_watchers(*entry.device, &event);
        api.ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_DEVICE_FATAL) lose_device(entry);
    }
}

void Hub::take_cm_events() {
    for (int taken = 0; taken < most_events_at_once; ++taken) {
        rdma_cm_event* event = nullptr;
        if (api.rdma_get_cm_event(events_.get(), &event) != 0) {
            // After a change of credentials the event stays queued, and would wake us for ever.
            if (errno == EACCES)
                os::sys(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_DEL, events_fd_.get(), nullptr);
            return;
        }
        rdma_cm_id* const id = event->id;
        const rdma_cm_event_type type = event->event;
        auto* watcher = static_cast<Watcher*>(id->context);
        // A request's id has its listener's watcher, which may go first.
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST) id->context = nullptr;
        const bool wanted = watcher != nullptr && watcher->on_cm_event(*event);
        if (wanted) note(watcher->cookie);
        // The crew may be waiting for this to destroy the id.
        api.rdma_ack_cm_event(event);
        // Destroying a request refuses it.
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST && !wanted) {
            // Its owner is made first and empty, so that running out of memory destroys nothing.
            auto owner = std::make_shared<CmId>();
            leftovers_.push_back(owner);
            owner->reset(id);
        }
        if (type == RDMA_CM_EVENT_DEVICE_REMOVAL) remove_device(id);
        if (type == RDMA_CM_EVENT_ADDR_CHANGE) forget_addresses();
    }
}

void Hub::do_chores() noexcept try {
    {
        const Locked locked;
        wake_at(never);
        take_cm_events();
        for (const auto& entry : entries_) take_device_events(*entry);
    }
    if (leftovers_.empty()) return;
    auto all = std::make_shared<Leftovers>();
    all->swap(leftovers_);
    in_background([all] { all->clear(); });
} catch (const std::bad_alloc&) {
    return;  // the rest is taken next time
}

std::span<std::uint32_t> Hub::dispatch(std::span<std::uint32_t> cookies, bool may_hire) {
    std::array<epoll_event, 8> ready{};
    const long count =
        os::sys(SYS_epoll_pwait, epoll_.get(), ready.data(), ready.size(), 0, nullptr, 0);
    std::size_t found = 0;
    bool has_chores = false;
    for (const epoll_event& event : std::span{ready}.first(std::max(count, 0L))) {
        auto* line = static_cast<EventLine*>(event.data.ptr);
        has_chores = has_chores || line == nullptr;
        // Half for each kind, so that neither can starve the other.
        if (line != nullptr)
            found += line->take(cookies.first(cookies.size() / 2).subspan(found)).size();
    }
    if (!has_chores) return cookies.first(found);
    do_chores();
    const Instant now = os::now();
    Instant next = depot_->tend(now);
    next = std::min(next, may_hire ? crew_.hire(now) : now + std::chrono::milliseconds{1});
    const Locked locked;
    for (; found < cookies.size() && !announced_.empty(); announced_.pop_front())
        cookies[found++] = announced_.front();
    if (!announced_.empty()) next = now;
    if (next != never) wake_at(next);
    return cookies.first(found);
}

// --- Fork ---

void Hub::before_fork() noexcept {
    hub_lock.lock();
    // Nearly all of them end within this time.
    const Instant until = os::now() + std::chrono::milliseconds{5};
    while (slow_calls > 0 && os::now() < until) os::nap(std::chrono::microseconds{50});
}

void Hub::after_fork_in_parent() noexcept { hub_lock.unlock(); }

void Hub::after_fork_in_child() noexcept {
    hub_lock.reset();
    if (slow_calls.exchange(0) > 0) library_is_spoilt = true;
    the_hub = nullptr;
    is_open = false;
    ++generation;
    BlockPool::after_fork_in_child();
}

}  // namespace sdp::fabric::verbs
