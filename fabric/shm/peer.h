// The process at the other end, shared by all connections to it.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "os/bell.h"
#include "os/own_fd.h"

namespace sdp::fabric::shm {

class Peer {
public:
    // Stands for any process on which no descriptor is to be spent.
    static constexpr pid_t unwatched = -1;

    // `pid` is 0 for a process outside our PID namespace. With `admit`, Yama is told to let the
    // peer reach our memory, which also lets it debug us.
    Peer(pid_t pid, bool same_user, bool admit);
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;
    virtual ~Peer();

    [[nodiscard]] pid_t pid() const { return pid_; }
    // What its death is told by: its pid, or a number that no process has if that is hidden.
    [[nodiscard]] pid_t number() const { return alias_ != 0 ? alias_ : pid_; }
    [[nodiscard]] bool is(pid_t pid, bool same_user, bool admit) const {
        return pid == pid_ && same_user == same_user_ && admit == admit_;
    }
    // Becomes readable when the process dies; -1 if there is no way to watch it.
    [[nodiscard]] int pidfd() const { return pidfd_.get(); }
    // It runs as our user, in our PID namespace.
    [[nodiscard]] bool is_kin() const { return same_user_ && pid_ != 0; }
    [[nodiscard]] bool may_copy() const { return same_user_ && pid_ > 0 && pidfd_; }
    [[nodiscard]] bool alive() const;
    // To be called before the peer is asked to copy: Yama admits one process at a time.
    void admit() const;

    // Each gives 0 if all bytes moved, and else a negative errno.
    long read(std::uint64_t address, void* into, std::size_t size) const;
    long write(std::uint64_t address, const void* from, std::size_t size) const;

    // False if the bell itself was not rung, and its owner hears of it by another way.
    virtual bool ring(std::uint64_t bell, std::uint32_t cookie) {
        os::Bell::ring(bell, cookie);
        return true;
    }
    // Its event loop needs one ring for all that it armed with one bell in one batch. The two are
    // remembered together, since they may have been read from different armings.
    [[nodiscard]] bool was_rung(std::uint64_t bell, std::uint64_t batch) const {
        return batch != 0 && last_rings_[bell % last_rings_.size()] == (bell ^ batch);
    }
    void note_ring(std::uint64_t bell, std::uint64_t batch) {
        last_rings_[bell % last_rings_.size()] = bell ^ batch;
    }

protected:
    // For one outside our PID namespace.
    void watch_by(long pidfd, pid_t alias) {
        pidfd_.adopt(pidfd);
        alias_ = alias;
    }

private:
    std::array<std::atomic<std::uint64_t>, 31> last_rings_{};
    pid_t pid_;
    pid_t alias_ = 0;
    bool same_user_;
    bool admit_;
    os::OwnFd pidfd_;
};

}  // namespace sdp::fabric::shm
