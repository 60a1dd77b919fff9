// The process's one source of RDMA events, from the connection manager and from every device.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "fabric/verbs/device.h"
#include "os/lock.h"

namespace sdp::fabric::verbs {

// Hears of events, on whichever thread dispatches them, with the hub locked.
class Watcher {
public:
    explicit Watcher(std::uint64_t cookie) : cookie_{cookie} {}
    [[nodiscard]] std::uint64_t cookie() const noexcept { return cookie_; }
    virtual void on_cm_event(const rdma_cm_event& event) = 0;
    virtual void on_completion_event(const ibv_cq& /*queue*/) {}

protected:
    ~Watcher() = default;

private:
    std::uint64_t cookie_;
};

// Destroy it with the hub locked.
using CmId = Owned<rdma_cm_id, &Api::rdma_destroy_id>;
using CompletionQueue = Owned<ibv_cq, &Api::ibv_destroy_cq>;

class Hub {
public:
    // Holds the hub's lock, as every call to librdmacm must: fork then never finds it half done.
    // A Watcher's own lock may be taken inside it, never around it.
    class Locked {
    public:
        Locked();

    private:
        ForeignCalls scope_;
        std::lock_guard<os::Lock> hold_;
    };

    // Whether this process can see any sign of RDMA. It loads nothing.
    static bool possible() noexcept;
    // Loads the libraries and opens the hub, if that is still to do.
    static Failure open();
    // Valid after open(), and never destroyed.
    static Hub& get() noexcept;

    // Readable when dispatch() has something to do.
    [[nodiscard]] int fd() const noexcept { return epoll_.get(); }
    // Tells the Watchers, and returns the cookies of those whose owners should now look.
    std::span<std::uint64_t> dispatch(std::span<std::uint64_t> cookies);

    // These need the hub locked.
    CmId create_id(Watcher* watcher, rdma_port_space ports = RDMA_PS_TCP);
    // The device to which `id` is bound.
    Failure find_device(rdma_cm_id& id, std::shared_ptr<Device>& device);
    // Destroys the queue a little later. In Linux 6.1, rxe can raise an event for a queue that
    // is being destroyed, and libibverbs would then follow a pointer to freed memory.
    void retire(CompletionQueue queue, const std::shared_ptr<Device>& device) noexcept;

    static void before_fork() noexcept;
    static void after_fork_in_parent() noexcept;
    static void after_fork_in_child() noexcept;

private:
    struct Entry {
        std::shared_ptr<Device> device;
        // librdmacm makes a protection domain for a device's first id, and frees it with the last.
        // It would try that on its parent's context in a child, unless one id stays for ever.
        CmId anchor;
        std::array<os::OwnFd, 2> manager_fds;
    };

    struct Retired {
        Instant due;
        std::shared_ptr<Device> device;
        CompletionQueue queue;
    };

    Failure start();
    void destroy_retired();
    void set_timer(Instant when);
    bool watch(int fd);
    Watcher* next_cm_event();
    Watcher* next_completion_event();

    Owned<rdma_event_channel, &Api::rdma_destroy_event_channel> events_;
    FieldFd events_fd_;
    os::OwnFd epoll_;
    os::OwnFd timer_;
    std::deque<Retired> retired_;
    std::vector<std::unique_ptr<Entry>> entries_;
};

}  // namespace sdp::fabric::verbs
