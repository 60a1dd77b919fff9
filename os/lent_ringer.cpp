// Lending, and ringing so that no wake-up is lost.
#include "os/lent_ringer.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "os/bell.h"
#include "os/syscall.h"

namespace sdp::os {
namespace {

// Far fewer than fit in half of the socket's buffer.
constexpr std::uint32_t rings_per_look = 32;
constexpr int wanted_room = 256 << 10;

}  // namespace

long LentRinger::make() noexcept {
    const long socket = sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (socket < 0) return socket;
    const sa_family_t any_name = AF_UNIX;
    long result = sys(SYS_shutdown, socket, SHUT_RD);
    if (result == 0) result = sys(SYS_bind, socket, &any_name, sizeof any_name);
    if (result == 0) return socket;
    sys(SYS_close, socket);
    return result;
}

long LentRinger::borrow(int socket, std::uint64_t service_bell) noexcept {
    const long sent = Bell::ring_through(socket, service_bell, Bell::no_cookie);
    if (sent < 0 && sent != -EAGAIN) return sent;
    socklen_t size = sizeof room_;
    sys(SYS_setsockopt, socket, SOL_SOCKET, SO_SNDBUF, &wanted_room, sizeof wanted_room);
    sys(SYS_getsockopt, socket, SOL_SOCKET, SO_SNDBUF, &room_, &size);
    service_bell_ = service_bell;
    return socket_.duplicate(socket) ? 0 : -EMFILE;
}

int LentRinger::unread() const noexcept {
    int queued = 0;
    sys(SYS_ioctl, socket_.get(), SIOCOUTQ, &queued);
    return queued;
}

// Unread rings are charged to the socket, and we could not replace it once deaf bells had filled
// it. So its second half serves only the service bell, and its last quarter only rings that are
// about everything. When even those fail, one of them is still to be heard.
bool LentRinger::ring(std::uint64_t bell, std::uint32_t cookie) noexcept {
    const bool unchecked = !clogged_ && ++rings_ % rings_per_look != 0;
    if (unchecked && Bell::ring_through(socket_.get(), bell, cookie) != -EAGAIN) return true;
    const int queued = unread();
    const bool clogged = queued >= room_ / 2;
    clogged_ = clogged;
    // If this fails, the bell's own queue is full, which its owner will notice.
    Bell::ring_through(socket_.get(), clogged ? service_bell_ : bell,
                       queued >= room_ / 4 * 3 ? Bell::about_everything : cookie);
    return !clogged;
}

}  // namespace sdp::os
