// Bells: their names, and ringing them.
#include "os/bell.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/random.h>

#include <cstring>

#include "os/forever.h"
#include "os/lock.h"
#include "os/small_file.h"
#include "os/syscall.h"

namespace sdp::os {
namespace {

constinit Lock ringer_lock;
constinit Forever<OwnFd> ringer;

AbstractName name_of(std::uint64_t id) {
    std::array<std::uint8_t, sizeof id> bytes{};
    std::memcpy(bytes.data(), &id, sizeof id);
    AbstractName name{"libsdp/bell/"};
    name.append_hex(bytes);
    return name;
}

long datagram_socket() {
    return sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

// Dropping a descriptor that came with a ring could block us for as long as its sender chose.
void refuse_descriptors(int socket) {
    constexpr int so_passrights = 83;  // from Linux 6.16
    const int off = 0;
    sys(SYS_setsockopt, socket, SOL_SOCKET, so_passrights, &off, sizeof off);
}

// How many datagrams a new socket queues, at the least.
std::size_t queue_capacity() {
    constexpr std::size_t kernel_default = 10;
    std::array<char, 16> buffer{};
    const auto limit = leading_number(read_small_file("/proc/sys/net/unix/max_dgram_qlen", buffer));
    return limit ? *limit + 1 : kernel_default;
}

// Unread rings are charged to the sender, so one deaf peer could silence us towards all others.
bool ringer_is_clogged() {
    int queued = 0;
    int limit = 0;
    socklen_t size = sizeof limit;
    sys(SYS_ioctl, ringer->get(), SIOCOUTQ, &queued);
    sys(SYS_getsockopt, ringer->get(), SOL_SOCKET, SO_SNDBUF, &limit, &size);
    return queued >= limit / 2;
}

void replace_ringer(bool in_any_network) {
    const long fresh = datagram_socket();
    if (fresh < 0) return;
    if (in_any_network || Bell::rings_beside(static_cast<int>(fresh)))
        sys(SYS_dup3, fresh, ringer->get(), O_CLOEXEC);
    sys(SYS_close, fresh);
}

}  // namespace

std::uint64_t network_of(int socket) noexcept {
    constexpr int netns_cookie = 71;  // SO_NETNS_COOKIE, which older headers lack
    std::uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    sys(SYS_getsockopt, socket, SOL_SOCKET, netns_cookie, &cookie, &size);
    return cookie;
}

void AbstractName::append(std::string_view text) noexcept {
    length_ += text.copy(address_.sun_path + length_, sizeof address_.sun_path - length_);
}

void AbstractName::append_hex(std::span<const std::uint8_t> bytes) noexcept {
    constexpr std::string_view digits = "0123456789abcdef";
    for (const std::uint8_t byte : bytes) {
        append(digits.substr(byte >> 4U, 1));
        append(digits.substr(byte & 15U, 1));
    }
}

bool Bell::open() noexcept {
    if (fd_) return true;
    if (!prepare_to_ring()) return false;
    if (sys(SYS_getrandom, &id_, sizeof id_, GRND_NONBLOCK) != sizeof id_) return false;
    id_ |= 1U;  // 0 means no bell
    capacity_ = queue_capacity();
    const AbstractName name = name_of(id_);
    if (!fd_.adopt(datagram_socket())) return false;
    refuse_descriptors(fd_.get());
    // This thread alone may have entered another namespace, where no peer could ring.
    if (rings_beside(fd_.get()) && sys(SYS_bind, fd_.get(), name.address(), name.size()) == 0)
        return true;
    fd_.close();
    return false;
}

std::size_t Bell::take(Cookies& cookies) noexcept {
    std::array<iovec, std::tuple_size_v<Cookies>> parts{};
    std::array<mmsghdr, std::tuple_size_v<Cookies>> headers{};
    for (std::size_t i = 0; i < cookies.size(); ++i) {
        cookies[i] = no_cookie;
        parts[i] = {.iov_base = &cookies[i], .iov_len = sizeof cookies[i]};
        headers[i].msg_hdr.msg_iov = &parts[i];
        headers[i].msg_hdr.msg_iovlen = 1;
    }
    const long count =
        sys(SYS_recvmmsg, fd_.get(), headers.data(), headers.size(), MSG_DONTWAIT, nullptr);
    return count < 0 ? 0 : static_cast<std::size_t>(count);
}

void Bell::clear() noexcept {
    // Each ring is cut down to nothing.
    std::array<mmsghdr, 4> headers{};
    for (std::size_t total = 0; total <= capacity_; total += headers.size()) {
        if (sys(SYS_recvmmsg, fd_.get(), headers.data(), headers.size(), MSG_DONTWAIT, nullptr) <
            static_cast<long>(headers.size())) {
            return;
        }
    }
}

bool Bell::prepare_to_ring() noexcept {
    const std::lock_guard hold{ringer_lock};
    // A child must be able to ask its parent for a stream, even with no descriptor to spare.
    ringer->keep_for_children();
    return *ringer || ringer->adopt(datagram_socket());
}

long Bell::ring_through(int socket, std::uint64_t id, std::uint32_t cookie) noexcept {
    const AbstractName name = name_of(id);
    return sys(SYS_sendto, socket, &cookie, sizeof cookie, MSG_DONTWAIT | MSG_NOSIGNAL,
               name.address(), name.size());
}

bool Bell::ring(std::uint64_t id, std::uint32_t cookie) noexcept {
    const auto send = [&] { return ring_through(ringer->get(), id, cookie); };
    if (const long sent = send(); sent != -EAGAIN) return sent != -ECONNREFUSED;
    const std::lock_guard hold{ringer_lock};
    if (ringer_is_clogged()) replace_ringer(false);
    // If this fails too, the bell's own queue is full, which its owner will notice.
    send();
    return true;
}

bool Bell::is_out_of_reach(std::uint64_t id) noexcept {
    const AbstractName name = name_of(id);
    const long socket = datagram_socket();
    if (socket < 0) return false;
    const long result = sys(SYS_connect, socket, name.address(), name.size());
    sys(SYS_close, socket);
    return result == -EPERM || result == -EACCES;
}

bool Bell::rings_beside(int socket) noexcept {
    return network_of(socket) == network_of(ringer->get());
}

void Bell::ring_from_here() noexcept {
    const std::lock_guard hold{ringer_lock};
    if (*ringer) replace_ringer(true);
}

void Bell::after_fork_in_child() noexcept { ringer_lock.reset(); }

}  // namespace sdp::os
