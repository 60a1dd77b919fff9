// Sending an introduction, and telling its descriptors by their kinds.
#include "sdp/meeting/introduction.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>

#include <cstring>

#include "os/lent_ringer.h"
#include "sdp/kernel/other_end.h"
#include "sdp/meeting/suspect_sockets.h"
#include "sdp/runtime/runtime.h"

namespace sdp {
namespace {

using os::sys;

// The last close of a Unix socket is also that of whatever waits in it.
bool is_empty_for_good(int socket) {
    return sys(SYS_shutdown, socket, SHUT_RD) == 0 &&
           sys(SYS_recvfrom, socket, nullptr, 0, MSG_PEEK | MSG_DONTWAIT, nullptr, 0) == -EAGAIN;
}

}  // namespace

Introduction::Introduction(int socket, const tcp::FourTuple& ends) {
    constexpr int bound_device = 62;  // SO_BINDTOIFINDEX, from Linux 5.0
    words.device = tcp::option<std::uint32_t>(socket, SOL_SOCKET, bound_device, ends.scope);
    words.service_bell = the_runtime->bell();
    words.local = ends.local;
    words.remote = ends.remote;
}

Introduction::~Introduction() {
    for (const int fd : {segment, ringer, probe}) {
        if (fd >= 0) sys(SYS_close, fd);
    }
}

bool Introduction::lend(int socket) {
    ringer = static_cast<int>(os::LentRinger::make());
    probe = static_cast<int>(OtherEndProbe::make_one_to_lend(socket));
    return ringer >= 0 && probe >= 0;
}

bool Introduction::add_new_segment() {
    segment = static_cast<int>(fabric::shm::create_segment());
    return segment >= 0;
}

bool Introduction::send(int line) const {
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
    auto* rights = reinterpret_cast<cmsghdr*>(control.data());
    std::size_t size = 0;
    for (const int fd : {segment, ringer, probe}) {
        if (fd < 0) continue;
        std::memcpy(CMSG_DATA(rights) + size, &fd, sizeof fd);
        size += sizeof fd;
    }
    rights->cmsg_len = CMSG_LEN(size);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    Words copy = words;
    iovec part{&copy, sizeof copy};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = size > 0 ? rights->cmsg_len : 0;
    return sys(SYS_sendmsg, line, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof copy;
}

void Introduction::sort_in(int fd) {
    const auto option = [fd](int name) { return tcp::option<int>(fd, SOL_SOCKET, name, -1); };
    const int domain = option(SO_DOMAIN);
    int* place = nullptr;
    if (domain == AF_UNIX && option(SO_TYPE) == SOCK_DGRAM && is_empty_for_good(fd)) {
        place = &ringer;
    } else if (domain == AF_NETLINK && option(SO_PROTOCOL) == NETLINK_SOCK_DIAG) {
        place = &probe;
    } else if (sys(SYS_fcntl, fd, F_GET_SEALS) >= 0) {
        place = &segment;
    }
    if (place != nullptr && *place < 0) {
        *place = fd;
        return;
    }
    has_others_ = true;
    sys(SYS_close, fd);
}

long Introduction::peek(int line) {
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
    iovec part{&words, sizeof words};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(most_descriptors * sizeof(int));
    const long length =
        sys(SYS_recvmsg, line, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    cmsghdr* rights = length > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return length;
    const std::size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (std::size_t index = 0; index < count; ++index) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(rights) + index * sizeof fd, sizeof fd);
        sort_in(fd);
    }
    // With fewer, it is we who have run out of descriptors.
    if (count == most_descriptors && (message.msg_flags & MSG_CTRUNC) != 0) has_others_ = true;
    return length;
}

void Introduction::hang_up(int line, bool loans, bool taken) {
    sys(SYS_shutdown, line, SHUT_RDWR);
    int queued = 0;
    if (sys(SYS_ioctl, line, FIONREAD, &queued) < 0 || queued == 0) return;
    Introduction waiting;
    if (waiting.peek(line) != queued || !waiting.is_harmless() || (!loans && waiting.ringer >= 0))
        suspect_sockets::keep(line);
    if (taken || waiting.segment < 0) return;
    if (const os::Mapping mapping = fabric::shm::map_segment(waiting.segment))
        fabric::shm::Tenancy{mapping.data()}.retire();
}

}  // namespace sdp
