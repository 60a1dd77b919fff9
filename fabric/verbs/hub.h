// The process's one source of RDMA events: from the connection manager, from every device, and from
// the lines that nobody has borrowed. No call that can be slow is made under its lock.
#pragma once

#include <netinet/in.h>

#include <array>
#include <deque>
#include <memory>
#include <new>
#include <set>
#include <span>
#include <vector>

#include "fabric/verbs/crew.h"
#include "fabric/verbs/event_line.h"

namespace sdp::fabric::verbs {

// IPv4 or IPv6, with a port.
union Address {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
};

// Hears of events, on the thread that dispatches them, with the hub locked.
class Watcher {
public:
    // A request's id becomes the watcher's if it says yes.
    virtual bool on_cm_event(const rdma_cm_event& event) noexcept = 0;
    // True if it concerns the watcher. `event` is null if the device is lost.
    virtual bool on_device_event(const Device& /*device*/,
                                 const ibv_async_event* /*event*/) noexcept {
        return false;
    }

    std::uint32_t cookie = 0;  // what Hub::dispatch() then reports

protected:
    ~Watcher() = default;
};

// Destroying an id can take seconds, so it is the crew's job, and the hub must not be locked.
struct IdDestroyer {
    Origin origin;
    void operator()(rdma_cm_id* id) const noexcept;
};
using CmId = std::unique_ptr<rdma_cm_id, IdDestroyer>;

class Depot;

class Hub {
public:
    // Holds the hub's lock, as the quick calls to librdmacm must: fork then never finds one half
    // done.
    class Locked {
    public:
        Locked();

    private:
        ForeignCalls scope_;
        std::lock_guard<os::Lock> hold_;
    };
    // For a slow call that takes a lock of librdmacm's. The child of a fork meanwhile does without
    // RDMA.
    class SlowCall {
    public:
        SlowCall();
        SlowCall(const SlowCall&) = delete;
        SlowCall& operator=(const SlowCall&) = delete;
        ~SlowCall();
    };

    Hub();
    Hub(const Hub&) = delete;
    Hub& operator=(const Hub&) = delete;
    ~Hub();

    // Whether this process can see any sign of RDMA. It loads nothing.
    static bool possible() noexcept;
    // Loads the libraries and opens the hub, if that is still to do.
    static Failure open();
    // Valid after open(), and never destroyed.
    static Hub& get() noexcept;

    // Readable when dispatch() has something to do.
    [[nodiscard]] int fd() const noexcept { return epoll_.get(); }
    // Tells the Watchers, and returns the cookies of those whose owners should now look. One thread
    // at a time. Unless `may_hire`, the crew's work waits for another call.
    std::span<std::uint32_t> dispatch(std::span<std::uint32_t> cookies, bool may_hire = true);

    // --- With the hub unlocked ---

    // Chooses the calling thread's line, and opens what a connection from `own` needs. That borrows
    // low descriptors for a moment, so it is best done while the application waits.
    Failure prepare(const Address& own, std::shared_ptr<EventLine>& line,
                    std::shared_ptr<Device>* on = nullptr);
    // Has the crew run `job`, which must not throw.
    template <class Job>
    void in_background(const Job& job) noexcept {
        try {
            crew_.post(job);
        } catch (const std::bad_alloc&) {
            return job();
        }
        const Locked locked;
        wake_at(os::now());
    }
    // Has dispatch() report it.
    void announce(std::uint32_t cookie) noexcept;
    Crew& crew() { return crew_; }
    Depot& depot() { return *depot_; }
    std::atomic<int> connects_under_way{0};

    // --- With the hub locked ---

    CmId create_id(Watcher* watcher, rdma_port_space ports = RDMA_PS_TCP);
    // The device to which `id` is bound, if prepare() has seen it.
    Failure find_device(rdma_cm_id& id, std::shared_ptr<Device>& device);
    // Has dispatch() run by then. `never` cancels.
    void wake_at(Instant when) noexcept;
    // Those that hear of the devices' events.
    std::set<Watcher*> watchers;

    static void before_fork() noexcept;
    static void after_fork_in_parent() noexcept;
    static void after_fork_in_child() noexcept;

private:
    struct Entry;
    using Leftovers = std::vector<std::shared_ptr<void>>;

    Failure start();
    bool watch(int fd);
    std::shared_ptr<EventLine> choose_line();
    void forget_addresses();
    void note(std::uint32_t cookie) noexcept;
    void take_cm_events();
    void take_device_events(Entry& entry);
    void tell_watchers(const Device& device, const ibv_async_event* event);
    void lose_device(Entry& entry);
    void remove_device(const rdma_cm_id* anchor);
    void do_chores() noexcept;

    Owned<rdma_event_channel, &Api::rdma_destroy_event_channel> events_;
    FieldFd events_fd_;
    os::OwnFd epoll_;
    os::OwnFd timer_;
    Instant timer_due_ = never;
    std::deque<std::uint32_t> announced_;
    std::vector<std::shared_ptr<Entry>> entries_;
    std::vector<std::shared_ptr<EventLine>> lines_;
    Leftovers leftovers_;  // for the crew to destroy; only the dispatcher uses it
    Crew crew_;
    std::unique_ptr<Depot> depot_;
};

}  // namespace sdp::fabric::verbs
