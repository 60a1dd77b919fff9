// How the processes that share a socket through fork agree on who may offload it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "os/clock.h"
#include "sdp/reason.h"

namespace sdp {

// This process's id, without a system call.
int own_pid();
void note_own_pid();

// One process's handle on a word that the whole family shares. Empty until the first fork.
class Family {
public:
    // Words for the sockets of one fork.
    class Page;
    static std::shared_ptr<Page> make_page(std::size_t sockets) noexcept;

    explicit operator bool() const { return word_ != nullptr; }
    // Takes the next word of `page`, with this process as the user.
    void found(const std::shared_ptr<Page>& page, Reason pinned, bool engaged, int watchers);
    void after_fork_in_child() { was_user_ = false; }

    [[nodiscard]] bool is_user() const;
    // Why some member has pinned the socket to TCP, or none.
    [[nodiscard]] Reason pinned() const;
    void pin(Reason reason);

    // Becomes the user, first making the last one hand the stream back. A process that comes back
    // after another pins the socket. False if the last user died or stalled with bytes in hand.
    [[nodiscard]] bool take_over();
    // Whether another member is waiting in take_over().
    [[nodiscard]] bool wanted() const;

    // Kernel calls in progress and epoll registrations: none of them would see offloaded bytes.
    void add_watchers(int count);
    // Allows this process to offload, if it is the user and has all `own_watchers` of the family's.
    [[nodiscard]] bool engage(int own_watchers);
    void disengage();

    struct Word {
        std::atomic<std::uint32_t> state;  // the user's pid, above two flags
        std::atomic<std::int32_t> watchers;
        std::atomic<std::uint64_t> bell;  // of the engaged user's service thread
        std::atomic<Reason> pinned;
    };

    // The cookie is the same in every member, since each has a copy of the connection.
    void set_cookie(std::uint32_t cookie) { cookie_ = cookie; }

private:
    bool await_hand_back(std::uint32_t state, Instant until);

    Word* word_ = nullptr;
    std::shared_ptr<Page> page_;
    std::uint32_t cookie_ = 0;
    bool was_user_ = false;
};

}  // namespace sdp
