// Copies to and from another process.
#include "fabric/shm/peer.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include <ctime>

#include "os/syscall.h"

namespace sdp::fabric::shm {
namespace {

constinit std::atomic<const Peer*> admitted{nullptr};

long copy(long call, pid_t pid, std::uint64_t address, const void* local, std::size_t size) {
    const iovec here{const_cast<void*>(local), size};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process
    const iovec there{reinterpret_cast<void*>(address), size};
    const long moved = os::sys(call, pid, &here, 1, &there, 1, 0);
    if (moved < 0) return moved;
    return static_cast<std::size_t>(moved) == size ? 0 : -EFAULT;
}

}  // namespace

Peer::Peer(pid_t pid, bool same_user, bool admit)
    : pid_{pid}, same_user_{same_user}, admit_{admit} {
    if (pid > 0) pidfd_.adopt(os::sys(SYS_pidfd_open, pid, 0));
}

Peer::~Peer() {
    const Peer* self = this;
    if (admitted.compare_exchange_strong(self, nullptr)) os::sys(SYS_prctl, PR_SET_PTRACER, 0);
}

void Peer::admit() const {
    if (!admit_ || admitted.load(std::memory_order_relaxed) == this) return;
    admitted.store(this, std::memory_order_relaxed);
    os::sys(SYS_prctl, PR_SET_PTRACER, pid_);
}

bool Peer::alive() const {
    pollfd watch{.fd = pidfd_.get(), .events = POLLIN, .revents = 0};
    timespec at_once{};
    return os::sys(SYS_ppoll, &watch, 1, &at_once, nullptr, 0) <= 0;
}

long Peer::read(std::uint64_t address, void* into, std::size_t size) const {
    const long result = copy(SYS_process_vm_readv, pid_, address, into, size);
    // If it had died, its number might have named a stranger.
    return result == 0 && !alive() ? -ESRCH : result;
}

long Peer::write(std::uint64_t address, const void* from, std::size_t size) const {
    return alive() ? copy(SYS_process_vm_writev, pid_, address, from, size) : -ESRCH;
}

}  // namespace sdp::fabric::shm
