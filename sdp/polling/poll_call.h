// One call of poll, over offloaded sockets and kernel descriptors together.
#pragma once

#include <memory>
#include <variant>

#include "sdp/events/sleep.h"
#include "sdp/events/wait.h"
#include "sdp/socket/calls.h"

namespace sdp {

// An array on the stack if it is small. Make and destroy it under a Guard.
template <class T, std::size_t few>
class Scratch {
public:
    bool allocate(std::size_t count) {
        if (count > few) large_.reset(new (std::nothrow) T[count]);
        data_ = count > few ? large_.get() : small_.data();
        return data_ != nullptr;
    }
    void release() { large_.reset(); }
    [[nodiscard]] T* data() const { return data_; }
    T& operator[](std::size_t index) const { return data_[index]; }

private:
    std::array<T, few> small_;
    std::unique_ptr<T[]> large_;
    T* data_ = nullptr;
};

// Every member needs a Guard, and finish() must come last.
class PollCall {
public:
    // At most `sockets` of the entries are then added, in order. False if memory has run out.
    bool begin(std::span<pollfd> fds, std::size_t sockets);
    // With the connection locked.
    void add(std::uint32_t index, Connection& connection);
    // Then it is safe to leave the Guard and ask it.
    [[nodiscard]] bool kernel_can_answer() const { return !any_held_; }
    // Returns a count or a negative errno.
    long wait(Timeout& timeout, const sigset_t* mask);
    // Lets go of the connections.
    void end();
    // And of its memory and bell.
    void finish();

    // For the wait loop.
    Found look(Look how);
    bool spin(Spin& spin) const;
    void sleep();

private:
    struct Socket {
        Connection* connection = nullptr;
        std::uint32_t index = 0;
        bool listed = false;
        bool managed = false;
        std::variant<std::monostate, Held, KernelCall> hold;
        Sleeper sleeper;
    };

    [[nodiscard]] std::span<Socket> sockets() const { return {sockets_.data(), count_}; }
    bool look_at(Socket& socket, bool arming);
    long look_at_ours(bool arming);
    [[nodiscard]] std::span<pollfd> for_kernel() const { return {kernel_.data(), fds_.size()}; }
    [[nodiscard]] fabric::Side lone_side() const;
    long sleep_on_channel();
    pollfd& spare_entry(std::size_t& count);
    long sleep_on_bell();
    long sleep_without_bell();
    long ask_kernel(long ready);
    long collect(long ready);

    std::span<pollfd> fds_;
    Scratch<Socket, 8> sockets_;
    Scratch<pollfd, 32> kernel_;
    std::size_t count_ = 0;
    std::size_t managed_ = 0;
    bool any_held_ = false;
    Duration longest_spin_{};
    std::optional<BorrowedBell> borrowed_;
    os::Bell* bell_ = nullptr;
    fabric::verbs::EventLine* line_ = nullptr;  // of one of its sockets on RDMA
    std::uint64_t batch_ = 0;
    // Set if the next sleep is on the channel's own futex, which costs both ends far less.
    struct OnChannel {
        fabric::Side side;
        std::uint32_t value = 0;
        std::uint32_t changes = 0;
    };
    std::optional<OnChannel> on_channel_;
    std::atomic<std::uint32_t> wake_ups_{0};  // what it sleeps on without one
    Naps naps_;
    Timeout* timeout_ = nullptr;
    const sigset_t* mask_ = nullptr;
    long result_ = 0;
};

}  // namespace sdp
