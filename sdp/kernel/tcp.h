// Questions to, and operations on, the real kernel socket.
#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>

#include "os/clock.h"
#include "os/io_cursor.h"
#include "os/syscall.h"
#include "sdp/stats/trigger.h"

namespace sdp::tcp {

// An IPv4 address is held in its mapped form. The port is in network order.
struct Address {
    std::array<std::uint8_t, 16> host{};
    std::array<std::uint8_t, 2> port{};

    auto operator<=>(const Address&) const = default;
    [[nodiscard]] bool is_v4() const;
    [[nodiscard]] bool is_loopback() const;
};

struct FourTuple {
    Address local, remote;
    std::uint32_t scope = 0;  // the interface of a link-local address

    // Whether the addresses alone show that both ends are on this host.
    [[nodiscard]] bool is_plainly_local() const {
        return remote.is_loopback() || remote.host == local.host;
    }
};

// Whether it is a socket of TCP itself.
bool is_plain(int fd);
// Whether TCP_INFO lacks counters that the offsets need. They came with Linux 4.19, and RHEL 8's
// 4.18 has them too. The kernel is asked once.
bool kernel_is_too_old(int fd);
// Nothing unless the socket is connected.
std::optional<FourTuple> four_tuple(int fd);

enum class State : std::uint8_t { connecting, established, peer_finished, we_finished, closed };
State state(int fd);

// Where the client meant to connect to, for the end that accepted. Nothing unless the kernel tracks
// the connection, as it must for NAT.
std::optional<Address> original_destination(int fd, const FourTuple& ends);

struct Outflow {
    std::uint64_t acknowledged, transmitted, written;
    std::uint32_t segments;  // with payload, so far
    std::uint32_t segment_size;
};

// Stream offsets as the kernel knows them, whichever processes did the writing and reading.
// Nothing once a FIN has made them ambiguous.
std::optional<Outflow> outflow(int fd, bool we_connected);
std::optional<std::uint64_t> bytes_received(int fd);
std::optional<std::uint64_t> bytes_consumed(int fd);
// Nothing if the counters leave it open. It may take a client for a server, but not the reverse.
std::optional<bool> was_accepted(int fd);
// Also after a FIN, but a segment that was dropped on this host may count twice.
std::uint64_t most_transmitted(int fd);
std::size_t bytes_unread(int fd);
std::size_t bytes_unacknowledged(int fd);

template <class T>
T option(int fd, int level, int name, T fallback = {}) {
    T value = fallback;
    socklen_t size = sizeof value;
    return os::sys(SYS_getsockopt, fd, level, name, &value, &size) < 0 ? fallback : value;
}

template <class T>
void set_option(int fd, int level, int name, const T& value) {
    os::sys(SYS_setsockopt, fd, level, name, &value, sizeof value);
}

// Not none if this value changes reads or writes in a way that only the kernel can give.
Trigger kernel_only_option(int level, int name, int value);
// The same for those that are set; one may have come from the listener.
Trigger kernel_only_option(int fd);

// What the application has said about its calls.
struct Blocking {
    bool nonblocking = false;
    bool tells_queue = false;  // TCP_INQ
    std::uint32_t low_mark = 1;
    Duration receive_timeout{}, send_timeout{};  // zero means none
};
Blocking blocking(int fd);
bool is_nonblocking(int fd);

// These never block and never raise SIGPIPE. They return a count or a negative errno.
long send(int fd, const IoCursor& bytes, std::size_t most, int flags);
long receive(int fd, const IoCursor& bytes, std::size_t most, int flags);
std::uint32_t poll(int fd, std::uint32_t events, Duration longest = {});

// Sends what Nagle's rule or a cork holds back: no later write will come to do it.
void push(int fd);
void reset(int fd);

}  // namespace sdp::tcp
