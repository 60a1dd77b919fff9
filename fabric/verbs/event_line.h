// Where the completion events of one thread's connections arrive. A thread that sleeps borrows the
// line, so that the device wakes it and nobody else; otherwise the hub listens.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "fabric/verbs/device.h"
#include "os/lock.h"

namespace sdp::fabric::verbs {

// A line's completion channel on one device.
struct Outlet {
    std::shared_ptr<Device> device;
    Owned<ibv_comp_channel, &Api::ibv_destroy_comp_channel> channel;
    FieldFd fd;
};

// Its events reach it on whichever thread takes them, so it must stay where it is.
class CompletionQueue {
public:
    // Which completions raise an event. An arming serves once.
    enum class Armed : std::uint8_t { no, solicited, all };

    bool create(const std::shared_ptr<Outlet>& outlet, std::uint32_t depth);
    [[nodiscard]] ibv_cq* get() const { return queue_.get(); }

    // Negative on failure.
    [[nodiscard]] int poll(std::span<ibv_wc> into) const {
        return ibv_poll_cq(queue_.get(), static_cast<int>(into.size()), into.data());
    }
    [[nodiscard]] bool is_armed(Armed how) const { return armed_ >= how; }
    // Where the device refuses `solicited`, it arms for all.
    bool arm(Armed how);
    [[nodiscard]] std::uint64_t events() const { return events_; }

    // What the line reports for its events.
    std::atomic<std::uint32_t> cookie{0};

private:
    friend class EventLine;

    std::atomic<Armed> armed_{Armed::no};
    std::atomic<std::uint64_t> events_{0};
    std::shared_ptr<Outlet> outlet_;
    Owned<ibv_cq, &Api::ibv_destroy_cq> queue_;
};

// Any thread may use it. Its lock is taken after the hub's.
class EventLine {
public:
    // `hub` is the epoll set in which it is to be heard while nobody has borrowed it.
    bool open(const os::OwnFd& hub);
    // Readable when take() has something. A sleeper on it does not keep a device from leaving.
    [[nodiscard]] int fd() const { return epoll_.get(); }

    // Null if it cannot be opened.
    std::shared_ptr<Outlet> outlet_on(const std::shared_ptr<Device>& device);
    // Stops listening to that device, and gives up its part in the outlet, if there is one.
    std::shared_ptr<Outlet> drop(const Device& device);

    // False if another thread has it. Else give_back() must follow.
    bool borrow();
    void give_back();
    [[nodiscard]] bool is_borrowed() const { return borrowed_; }
    // The cookies of queues that have had an event. Their owners must look, and arm again.
    std::span<std::uint32_t> take(std::span<std::uint32_t> cookies);

    std::atomic<long> thread{0};  // for which it was last chosen

private:
    bool tell_hub(int operation, std::uint32_t events);

    const os::OwnFd* hub_ = nullptr;
    os::OwnFd epoll_;
    std::atomic<bool> borrowed_{false};
    os::Lock lock_;
    std::vector<std::shared_ptr<Outlet>> outlets_;
};

}  // namespace sdp::fabric::verbs
