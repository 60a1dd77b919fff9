// The kernel socket's state and offsets.
#include "sdp/kernel/tcp.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>

namespace sdp::tcp {
namespace {

using os::sys;

constexpr std::array<std::uint8_t, 12> mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};
constexpr int offset_tries = 16;
constexpr std::size_t parts_per_call = 16;  // since the caller's stack may be small

// Half the smallest window. A writer might never reach a higher mark.
constexpr int highest_low_mark = 32 << 10;

struct OptionName {
    int level, name;
    int neutral;  // values up to this one can be carried
    Trigger trigger;
};
constexpr std::array kernel_only_options{
    OptionName{SOL_SOCKET, SO_RCVLOWAT, highest_low_mark, Trigger::so_rcvlowat},
    OptionName{SOL_SOCKET, SO_PEEK_OFF, -1, Trigger::so_peek_off},
    OptionName{SOL_SOCKET, SO_TIMESTAMP, 0, Trigger::so_timestamp},
    OptionName{SOL_SOCKET, SO_TIMESTAMPNS, 0, Trigger::so_timestampns},
    OptionName{SOL_SOCKET, SO_TIMESTAMPING, 0, Trigger::so_timestamping},
    OptionName{IPPROTO_TCP, TCP_REPAIR, 0, Trigger::tcp_repair},
    OptionName{IPPROTO_TCP, TCP_ULP, 0, Trigger::tcp_ulp},
    OptionName{IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 0, Trigger::tcp_fastopen_connect},
};

bool convert(const sockaddr_in6& six, Address& address, std::uint32_t& scope) {
    std::memcpy(address.port.data(), &six.sin6_port, address.port.size());
    if (six.sin6_family == AF_INET6) {
        std::memcpy(address.host.data(), &six.sin6_addr, address.host.size());
        scope = six.sin6_scope_id;
        return true;
    }
    sockaddr_in four{};
    std::memcpy(&four, &six, sizeof four);
    std::copy(mapped_prefix.begin(), mapped_prefix.end(), address.host.begin());
    std::memcpy(&address.host[mapped_prefix.size()], &four.sin_addr, sizeof four.sin_addr);
    return six.sin6_family == AF_INET;
}

bool address_from(long call, int fd, Address& address, std::uint32_t& scope) {
    sockaddr_in6 six{};
    socklen_t size = sizeof six;
    return sys(call, fd, &six, &size) == 0 && convert(six, address, scope);
}

tcp_info info(int fd) { return option<tcp_info>(fd, IPPROTO_TCP, TCP_INFO); }

State state_of(const tcp_info& info) {
    // The kernel's numbers; the header that names them clashes with the one that has tcp_info
    // whole.
    enum : std::uint8_t {
        established = 1,
        syn_sent,
        syn_recv,
        fin_wait1,
        fin_wait2,
        close_wait = 8
    };
    switch (info.tcpi_state) {
        case established:
            return State::established;
        case syn_sent:
        case syn_recv:
            return State::connecting;
        case fin_wait1:
        case fin_wait2:
            return State::we_finished;
        case close_wait:
            return State::peer_finished;
        default:
            return State::closed;
    }
}

std::size_t queue_length(int fd, unsigned long request) {
    int length = 0;
    sys(SYS_ioctl, fd, request, &length);
    return static_cast<std::size_t>(std::max(length, 0));
}

Duration timeout_option(int fd, int name) {
    const auto time = option<timeval>(fd, SOL_SOCKET, name);
    return os::to_duration({.tv_sec = time.tv_sec, .tv_nsec = time.tv_usec * 1000});
}

long transfer(long call, int fd, const IoCursor& bytes, std::size_t most, int flags) {
    std::array<iovec, parts_per_call> parts;  // NOLINT(*-member-init): filled by describe()
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = bytes.describe(parts, most);
    return sys(call, fd, &message, flags | MSG_DONTWAIT);
}

}  // namespace

bool Address::is_v4() const {
    return std::equal(mapped_prefix.begin(), mapped_prefix.end(), host.begin());
}

bool Address::is_loopback() const {
    constexpr std::array<std::uint8_t, 16> six{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
    return is_v4() ? host[mapped_prefix.size()] == IN_LOOPBACKNET : host == six;
}

bool is_plain(int fd) { return option<int>(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP; }

bool kernel_is_too_old(int fd) {
    static constinit std::atomic<socklen_t> known_size{0};
    if (known_size.load(std::memory_order_relaxed) == 0) {
        tcp_info whole{};
        socklen_t size = sizeof whole;
        if (sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &whole, &size) < 0) return false;
        known_size.store(size, std::memory_order_relaxed);
    }
    return known_size.load(std::memory_order_relaxed) <= offsetof(tcp_info, tcpi_bytes_retrans);
}

std::optional<FourTuple> four_tuple(int fd) {
    FourTuple ends;
    if (address_from(SYS_getsockname, fd, ends.local, ends.scope) &&
        address_from(SYS_getpeername, fd, ends.remote, ends.scope)) {
        return ends;
    }
    return std::nullopt;
}

State state(int fd) { return state_of(info(fd)); }

std::optional<Address> original_destination(int fd, const FourTuple& ends) {
    constexpr int original_dst = 80;  // in both families; netfilter's headers clash with libc's
    const auto found =
        option<sockaddr_in6>(fd, ends.local.is_v4() ? SOL_IP : SOL_IPV6, original_dst);
    Address address;
    std::uint32_t scope = 0;
    return convert(found, address, scope) ? std::optional{address} : std::nullopt;
}

std::optional<Outflow> outflow(int fd, bool we_connected) {
    for (int i = 0; i < offset_tries; ++i) {
        const tcp_info before = info(fd);
        const std::size_t queued = bytes_unacknowledged(fd);
        const tcp_info after = info(fd);
        if (state_of(after) != State::established && state_of(after) != State::peer_finished) break;
        if (before.tcpi_bytes_acked != after.tcpi_bytes_acked ||
            before.tcpi_notsent_bytes != after.tcpi_notsent_bytes ||
            before.tcpi_data_segs_out != after.tcpi_data_segs_out) {
            continue;
        }
        // The SYN counts as an acknowledged byte on the end that sent the first one.
        const std::uint64_t acknowledged = after.tcpi_bytes_acked - (we_connected ? 1 : 0);
        return Outflow{.acknowledged = acknowledged,
                       .transmitted = acknowledged + queued - after.tcpi_notsent_bytes,
                       .written = acknowledged + queued,
                       .segments = after.tcpi_data_segs_out,
                       .segment_size = after.tcpi_snd_mss};
    }
    return std::nullopt;
}

std::optional<std::uint64_t> bytes_received(int fd) {
    const tcp_info now = info(fd);
    if (state_of(now) == State::established || state_of(now) == State::we_finished)
        return now.tcpi_bytes_received;
    // The FIN counts as a byte.
    if (state_of(now) == State::peer_finished) return now.tcpi_bytes_received - 1;
    return std::nullopt;
}

std::optional<std::uint64_t> bytes_consumed(int fd) {
    for (int i = 0; i < offset_tries; ++i) {
        const tcp_info before = info(fd);
        const std::size_t queued = bytes_unread(fd);
        const tcp_info after = info(fd);
        if (state_of(after) != State::established && state_of(after) != State::we_finished) break;
        if (before.tcpi_bytes_received == after.tcpi_bytes_received) {
            return after.tcpi_bytes_received - queued;
        }
    }
    return std::nullopt;
}

std::optional<bool> was_accepted(int fd) {
    const std::optional<Outflow> with_syn = outflow(fd, false);
    const std::uint64_t syns = with_syn ? with_syn->transmitted - most_transmitted(fd) : 2;
    return syns < 2 ? std::optional{syns == 0} : std::nullopt;
}

std::uint64_t most_transmitted(int fd) {
    const tcp_info now = info(fd);
    return now.tcpi_bytes_sent - now.tcpi_bytes_retrans;
}

std::size_t bytes_unread(int fd) { return queue_length(fd, FIONREAD); }
std::size_t bytes_unacknowledged(int fd) { return queue_length(fd, SIOCOUTQ); }

Trigger kernel_only_option(int level, int name, int value) {
    for (const OptionName& known : kernel_only_options) {
        if (known.level != level || known.name != name) continue;
        if (value > known.neutral || (value < 0 && known.neutral >= 0)) return known.trigger;
    }
    return Trigger::none;
}

Trigger kernel_only_option(int fd) {
    for (const OptionName& known : kernel_only_options) {
        if (option<int>(fd, known.level, known.name, known.neutral) > known.neutral)
            return known.trigger;
    }
    return Trigger::none;
}

bool is_nonblocking(int fd) { return (sys(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK) != 0; }

Blocking blocking(int fd) {
    return {.nonblocking = is_nonblocking(fd),
            .tells_queue = option<int>(fd, IPPROTO_TCP, TCP_INQ) != 0,
            // What an MPTCP listener accepts has 0.
            .low_mark = std::max(option<std::uint32_t>(fd, SOL_SOCKET, SO_RCVLOWAT), 1U),
            .receive_timeout = timeout_option(fd, SO_RCVTIMEO),
            .send_timeout = timeout_option(fd, SO_SNDTIMEO)};
}

long send(int fd, const IoCursor& bytes, std::size_t most, int flags) {
    return transfer(SYS_sendmsg, fd, bytes, most, flags | MSG_NOSIGNAL);
}

long receive(int fd, const IoCursor& bytes, std::size_t most, int flags) {
    return transfer(SYS_recvmsg, fd, bytes, most, flags);
}

std::uint32_t poll(int fd, std::uint32_t events, Duration longest) {
    pollfd watch{.fd = fd, .events = static_cast<short>(events), .revents = 0};
    timespec limit = os::to_timespec(longest);
    sys(SYS_ppoll, &watch, 1, &limit, nullptr, 0);
    return static_cast<std::uint16_t>(watch.revents);
}

void push(int fd) {
    const int before = option<int>(fd, IPPROTO_TCP, TCP_NODELAY);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (before == 0) set_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
}

void reset(int fd) {
    const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
    sys(SYS_connect, fd, &nowhere, sizeof nowhere);
    // So that reads after the error give end-of-file, as after a reset from the peer.
    sys(SYS_shutdown, fd, SHUT_RDWR);
}

}  // namespace sdp::tcp
