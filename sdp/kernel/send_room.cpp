// The send buffer's size, what packets cost of it, and the limit on unsent bytes.
#include "sdp/kernel/send_room.h"

#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#include <atomic>
#include <climits>

#include "sdp/kernel/tcp.h"

namespace sdp::send_room {
namespace {

constexpr int buffer_locks = 72;  // SO_BUF_LOCK, from Linux 5.14, which older headers lack
constexpr std::size_t largest_packet = 64 << 10;

// Twice net.core.wmem_max; 0 while unknown.
constinit std::atomic<int> largest_buffer{0};
constinit std::atomic<Instant> learnt_until{};

struct Memory {
    std::size_t size, queued;
};

Memory memory_of(int fd) {
    using Counters = std::array<std::uint32_t, SK_MEMINFO_VARS>;
    const auto counters = tcp::option<Counters>(fd, SOL_SOCKET, SO_MEMINFO);
    return {counters[SK_MEMINFO_SNDBUF], counters[SK_MEMINFO_WMEM_QUEUED]};
}

std::size_t payload_in(int fd, const Memory& memory) {
    // A packet holds more only with segmentation offload, which a socket may lose at any time.
    const std::size_t packet = tcp::option<tcp_info>(fd, IPPROTO_TCP, TCP_INFO).tcpi_snd_mss;
    const std::size_t size = std::max(memory.size, static_cast<std::size_t>(largest_buffer.load()));
    return (size - std::min(size, memory.queued)) * packet / (packet + packet_overhead);
}

}  // namespace

// Tried on another socket, because one that has tuned itself may be beyond it already.
void learn_limit() {
    const Instant now = os::now();
    if (now < learnt_until.load()) return;
    const auto fd = static_cast<int>(os::sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (fd < 0) return;
    tcp::set_option(fd, SOL_SOCKET, SO_SNDBUF, INT_MAX);
    largest_buffer = tcp::option<int>(fd, SOL_SOCKET, SO_SNDBUF);
    os::sys(SYS_close, fd);
    learnt_until = now + std::chrono::seconds{1};
}

std::size_t free_now(int fd) {
    const Memory memory = memory_of(fd);
    return memory.size - std::min(memory.size, memory.queued);
}

std::size_t usual(int fd) {
    const std::size_t buffer = memory_of(fd).size * 15 / 16;
    const std::size_t unsent = tcp::option<std::uint32_t>(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT);
    return unsent == 0 ? buffer : std::min(buffer, unsent + largest_packet);
}

bool tunes_itself(int fd) {
    constexpr int send_buffer_lock = 1;
    return (tcp::option<int>(fd, SOL_SOCKET, buffer_locks) & send_buffer_lock) == 0 &&
           tcp::option<int>(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT) == 0;
}

std::size_t assured(int fd) { return payload_in(fd, memory_of(fd)); }

std::size_t assured_at_any_size(int fd) { return payload_in(fd, {0, memory_of(fd).queued}); }

LiftedLimits::LiftedLimits(int fd)
    : fd_{fd},
      unsent_limit_{tcp::option<int>(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT)},
      size_{tcp::option<int>(fd, SOL_SOCKET, SO_SNDBUF)},
      locks_{tcp::option<int>(fd, SOL_SOCKET, buffer_locks, -1)},
      stretched_{largest_buffer > size_} {
    // The option also overrides the sysctl.
    tcp::set_option(fd_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT_MAX);
    if (stretched_) tcp::set_option(fd_, SOL_SOCKET, SO_SNDBUF, INT_MAX);
}

LiftedLimits::~LiftedLimits() {
    tcp::set_option(fd_, IPPROTO_TCP, TCP_NOTSENT_LOWAT, unsent_limit_);
    if (!stretched_) return;
    // The kernel doubles what it is given. Without the locks, the size tunes itself no more.
    tcp::set_option(fd_, SOL_SOCKET, SO_SNDBUF, size_ / 2);
    if (locks_ >= 0) tcp::set_option(fd_, SOL_SOCKET, buffer_locks, locks_);
}

}  // namespace sdp::send_room
