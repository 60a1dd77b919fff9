// Someone in poll or epoll who wants to hear about a connection.
#pragma once

#include <cstdint>

#include "fabric/channel.h"

namespace sdp {

struct Readiness {
    std::uint32_t events = 0;  // as poll's bits
    // For edge triggering, these change when bytes arrive, when a send has found no room, and when
    // the connection changes state.
    std::uint64_t arrivals = 0;
    std::uint32_t refusals = 0;
    std::uint32_t epoch = 0;
};

// Every member is used with the connection's lock held.
class Watcher {
public:
    Watcher() = default;
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;

    // Look again. It disarms the watcher.
    virtual void notify() = 0;
    // The kernel is about to lose sight of the stream. False if the watcher cannot do without yet.
    virtual bool leave_kernel() { return true; }
    // The kernel sees the whole stream again.
    virtual void return_to_kernel() {}
    // False for one that lives on a thread's stack, and so does not survive a fork.
    [[nodiscard]] virtual bool lasting() const { return false; }

    Watcher* next = nullptr;
    std::uint64_t bell = 0;
    unsigned armed = fabric::nobody;

protected:
    ~Watcher() = default;
};

// The watcher of a thread that sleeps on a bell of its own.
class Sleeper final : public Watcher {
public:
    void notify() override;
};

}  // namespace sdp
