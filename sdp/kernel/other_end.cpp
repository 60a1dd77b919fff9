// An exact sock_diag look-up, which needs no privilege.
#include "sdp/kernel/other_end.h"

#include <linux/filter.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <bit>
#include <charconv>
#include <cstring>
#include <string_view>

#include "os/bell.h"
#include "os/small_file.h"
#include "sdp/kernel/routes.h"

namespace sdp {
namespace {

using os::sys;

// The states in which a socket still receives.
enum : std::uint8_t { established = 1, fin_wait1 = 4, fin_wait2 = 5 };
constexpr std::size_t v4_offset = 12;

void put(const tcp::Address& address, bool v4, void* host, void* port) {
    const std::size_t skip = v4 ? v4_offset : 0;
    std::memcpy(host, &address.host[skip], address.host.size() - skip);
    std::memcpy(port, address.port.data(), address.port.size());
}

bool echoes(const tcp::Address& address, bool v4, const void* host, const void* port) {
    const std::size_t skip = v4 ? v4_offset : 0;
    return std::memcmp(host, &address.host[skip], address.host.size() - skip) == 0 &&
           std::memcmp(port, address.port.data(), address.port.size()) == 0;
}

tcp_info info_among(std::span<const std::byte> attributes) {
    tcp_info info{};
    for (nlattr header{}; attributes.size() >= sizeof header;) {
        std::memcpy(&header, attributes.data(), sizeof header);
        if (header.nla_len < sizeof header || header.nla_len > attributes.size()) break;
        if (header.nla_type == INET_DIAG_INFO) {
            std::memcpy(&info, &attributes[sizeof header],
                        std::min(sizeof info, header.nla_len - sizeof header));
        }
        attributes =
            attributes.subspan(std::min<std::size_t>(NLA_ALIGN(header.nla_len), attributes.size()));
    }
    return info;
}

// A limit on the pace is the only word of a socket's that any holder can set and anybody can read.
// One that is far beyond any link's carries the user. It also has the owner as the holder sees it,
// so that a number from another user namespace is not taken for one of ours.
constexpr std::uint64_t no_pace = ~std::uint64_t{0};
constexpr std::uint64_t vouching_pace = std::uint64_t{0x7E} << 24U;

std::uint64_t pace_for(uid_t user, uid_t owner) {
    return (vouching_pace | (owner & 0xFF'FFFFU)) << 32U | user;
}

std::optional<uid_t> user_in(std::uint64_t pace, uid_t owner) {
    const auto user = static_cast<uid_t>(pace);
    return pace == pace_for(user, owner) ? std::optional{user} : std::nullopt;
}

long open_diagnostics() {
    return sys(SYS_socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

}  // namespace

void vouch_for_own_user(int socket) {
    struct stat file {};
    const auto user = static_cast<uid_t>(sys(SYS_geteuid));
    if (sys(SYS_fstat, socket, &file) < 0 || file.st_uid == user) return;
    const auto pace = tcp::option<std::uint64_t>(socket, SOL_SOCKET, SO_MAX_PACING_RATE);
    if (pace == no_pace || user_in(pace, file.st_uid))
        tcp::set_option(socket, SOL_SOCKET, SO_MAX_PACING_RATE, pace_for(user, file.st_uid));
}

// Every uid that our user namespace does not map shows as one and the same number.
bool may_be_unmapped(uid_t uid) {
    std::array<char, 128> buffer{};
    uid_t overflow = 65534;
    const std::string_view text = os::read_small_file("/proc/sys/kernel/overflowuid", buffer);
    std::from_chars(text.data(), text.data() + text.size(), overflow);
    return uid == overflow &&
           os::read_small_file("/proc/self/uid_map", buffer).find(" 4294967295") ==
               std::string_view::npos;
}

std::optional<uid_t> user_of(int pidfd, pid_t pid) {
    // PIDFD_GET_INFO and its answer, which older headers lack.
    struct {
        std::uint64_t mask, control_group;
        std::uint32_t pid, thread_group, parent, real_user, real_group, user;
        std::array<std::uint32_t, 6> rest;
    } info{};
    constexpr std::uint64_t has_credentials = 2;
    info.mask = has_credentials;
    const long result = sys(SYS_ioctl, pidfd, _IOWR(0xFF, 11, decltype(info)), &info);
    if (result == 0 && (info.mask & has_credentials) != 0) return info.user;
    return user_in_proc(pidfd, pid);
}

std::optional<uid_t> user_in_proc(int pidfd, pid_t pid) {
    std::array<char, 32> path{"/proc/"};
    std::string_view{"/status"}.copy(std::to_chars(&path[6], &path[20], pid).ptr, 7);
    std::array<char, 512> buffer{};
    const std::string_view status = os::read_small_file(path.data(), buffer);
    // The real user comes first. The kernel escapes a line's end in the name above.
    constexpr std::string_view label = "\nUid:\t";
    const std::size_t line = status.find(label);
    const std::size_t tab = line == status.npos ? line : status.find('\t', line + label.size());
    // Had it died, its number might have named a stranger.
    if (tab == status.npos || tcp::poll(pidfd, POLLIN) != 0) return std::nullopt;
    return os::leading_number(status.substr(tab + 1));
}

bool OtherEndProbe::sees_network_of(int socket) const {
    return os::network_of(static_cast<int>(fd_)) == os::network_of(socket);
}

OtherEndProbe::OtherEndProbe(int lent) : lent_{lent >= 0}, fd_{lent_ ? lent : open_diagnostics()} {}

OtherEndProbe::~OtherEndProbe() {
    if (fd_ >= 0 && !lent_) sys(SYS_close, fd_);
}

// The filter passes only a lone answer with the socket's cookie. A listing has a flag set, and
// several sockets in one datagram.
long OtherEndProbe::make_one_to_lend(int socket) {
    constexpr std::uint32_t cookie_at = sizeof(nlmsghdr) + offsetof(inet_diag_msg, id.idiag_cookie);
    const auto cookie = tcp::option<std::uint64_t>(socket, SOL_SOCKET, SO_COOKIE);
    const auto type_and_flags =
        std::bit_cast<std::uint32_t>(std::array<std::uint16_t, 2>{SOCK_DIAG_BY_FAMILY, 0});
    constexpr std::uint16_t load = BPF_LD | BPF_W | BPF_ABS;
    constexpr std::uint16_t if_equal = BPF_JMP | BPF_JEQ;
    // A filter reads its words in network order.
    std::array<sock_filter, 8> steps{{
        {load, 0, 0, offsetof(nlmsghdr, nlmsg_type)},
        {if_equal, 0, 5, htonl(type_and_flags)},
        {load, 0, 0, cookie_at},
        {if_equal, 0, 3, htonl(static_cast<std::uint32_t>(cookie))},
        {load, 0, 0, cookie_at + 4},
        {if_equal, 0, 1, htonl(static_cast<std::uint32_t>(cookie >> 32U))},
        {BPF_RET, 0, 0, ~0U},
        {BPF_RET, 0, 0, 0},
    }};
    const sock_fprog filter{.len = steps.size(), .filter = steps.data()};
    const int on = 1;
    const long fd = open_diagnostics();
    if (fd < 0) return fd;
    long result = sys(SYS_setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    if (result == 0) result = sys(SYS_setsockopt, fd, SOL_SOCKET, SO_LOCK_FILTER, &on, sizeof on);
    if (result == 0) return fd;
    sys(SYS_close, fd);
    return result;
}

OtherEnd OtherEndProbe::look_up(const tcp::FourTuple& ends) const {
    OtherEnd found = look_up(ends, ends.scope);
    // A socket that is bound to a device is found only by that device's number.
    for (const tcp::Address* address : {&ends.remote, &ends.local}) {
        const std::uint32_t device = found.here || lent_ ? 0 : local_device_of(*address);
        if (device == 0) break;
        found = look_up(ends, device);
    }
    return found;
}

OtherEnd OtherEndProbe::look_up(const tcp::FourTuple& ends, std::uint32_t device) const {
    struct {
        nlmsghdr header;
        inet_diag_req_v2 body;
    } request{};
    struct {
        nlmsghdr header;
        inet_diag_msg body;
        std::array<std::byte, 512> attributes;
    } reply{};
    const bool v4 = ends.local.is_v4();
    request.header.nlmsg_len = sizeof request;
    request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
    request.header.nlmsg_flags = NLM_F_REQUEST;
    request.body.sdiag_family = v4 ? AF_INET : AF_INET6;
    request.body.sdiag_protocol = IPPROTO_TCP;
    request.body.idiag_ext = 1U << (INET_DIAG_INFO - 1);
    request.body.idiag_states = ~0U;
    inet_diag_sockid& asked = request.body.id;
    put(ends.remote, v4, asked.idiag_src, &asked.idiag_sport);
    put(ends.local, v4, asked.idiag_dst, &asked.idiag_dport);
    asked.idiag_if = device;
    asked.idiag_cookie[0] = asked.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

    sockaddr_nl sender{};
    socklen_t sender_size = sizeof sender;
    sys(SYS_sendto, fd_, &request, sizeof request, MSG_DONTWAIT, nullptr, 0);
    const long length =
        sys(SYS_recvfrom, fd_, &reply, sizeof reply, MSG_DONTWAIT, &sender, &sender_size);
    constexpr long fixed_size = sizeof reply.header + sizeof reply.body;
    if (length < fixed_size || sender.nl_pid != 0 ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
        return {};
    }

    // The kernel falls back to a listener on that port, which anyone may have bound.
    const inet_diag_sockid& found = reply.body.id;
    const bool found_v4 = reply.body.idiag_family == AF_INET;
    if (!echoes(ends.remote, found_v4, found.idiag_src, &found.idiag_sport) ||
        !echoes(ends.local, found_v4, found.idiag_dst, &found.idiag_dport)) {
        return {};
    }
    const tcp_info info = info_among(
        std::span{reply.attributes}.first(static_cast<std::size_t>(length - fixed_size)));
    const std::uint8_t state = reply.body.idiag_state;
    return {.here = true,
            .owned = (state == established || state == fin_wait1 || state == fin_wait2) &&
                     reply.body.idiag_inode != 0,
            .uid = reply.body.idiag_uid,
            .vouched_for = user_in(info.tcpi_max_pacing_rate, reply.body.idiag_uid),
            .bytes_received = info.tcpi_bytes_received,
            .segments_received = info.tcpi_data_segs_in};
}

}  // namespace sdp
