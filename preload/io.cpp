// Every way to read from and write to a socket.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <climits>
#include <optional>

#include "preload/arguments.h"
#include "preload/file_copy.h"
#include "preload/in_kernel.h"
#include "preload/libc.h"
#include "preload/passing.h"
#include "preload/piece_buffer.h"
#include "preload/tracking.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"
#include "sdp/socket/calls.h"
#include "sdp/socket/options.h"
#include "sdp/socket/short_cut.h"

namespace sdp::preload {
namespace {

constexpr fabric::Side reading = fabric::readers;
constexpr fabric::Side writing = fabric::writers;

[[gnu::always_inline]] inline bool tracked(int fd) { return look_up(fd).connection() != nullptr; }

// Gives 0 if it declines.
template <fabric::Side call>
[[gnu::always_inline]] inline long attempt_quickly(int fd, const IoCursor& bytes, int flags,
                                                   std::optional<InKernel>& in_kernel) {
    const LockedConnection connection{fd};
    if (!connection) return 0;
    if (short_cut::passes_through(*connection, bytes.remaining())) {
        in_kernel.emplace(*connection, call, flags);
        return use_kernel;
    }
    return static_cast<long>(call == reading ? short_cut::receive(*connection, bytes, flags)
                                             : short_cut::send(*connection, bytes));
}

template <fabric::Side call>
[[gnu::flatten]] long attempt(int fd, const IoCursor& bytes, int flags,
                              std::optional<InKernel>& in_kernel) {
    pthread_testcancel();
    for (;;) {
        const Guard guard;  // so that a signal between the two tries interrupts the second
        if (const long result = attempt_quickly<call>(fd, bytes, flags, in_kernel)) [[likely]]
            return result;
        const LockedConnection connection{fd};
        if (!connection) return use_kernel;
        const long result = call == reading ? receive_stream(*connection, bytes, flags)
                                            : send_stream(*connection, bytes, flags);
        if (result >= 0) [[likely]]
            return result;
        if (result == use_kernel) in_kernel.emplace(*connection, call, flags);
        if (result != -ERESTART) return result;
        if (this_thread.parked_interrupts || (call == writing && (flags & continues_a_call) != 0))
            return -EINTR;
        // The handler runs as this scope ends, and the call then starts again.
    }
}

// `native` makes the same call in libc.
template <fabric::Side call, class Native>
[[gnu::always_inline]] inline ssize_t carry(int fd, const IoCursor& bytes, int flags,
                                            Native native) {
    std::optional<InKernel> in_kernel;
    const long result = attempt<call>(fd, bytes, flags, in_kernel);
    if (result >= 0) [[likely]] {
        the_runtime->attend();
        return result;
    }
    if (in_kernel) return in_kernel->end(native());
    if (result == use_kernel) return native();
    if (result == -EAGAIN) the_runtime->relieve();
    if (call == writing && result == -EPIPE && (flags & MSG_NOSIGNAL) == 0) raise(SIGPIPE);
    return with_errno(result);
}

Trigger trigger_among(int send_flags) {
    return (send_flags & MSG_OOB) != 0        ? Trigger::msg_oob
           : (send_flags & MSG_ZEROCOPY) != 0 ? Trigger::msg_zerocopy
           : (send_flags & MSG_FASTOPEN) != 0 ? Trigger::msg_fastopen
                                              : Trigger::unknown_flag;
}

template <class Native>
[[gnu::always_inline]] inline ssize_t carry_send(int fd, const iovec* parts, std::size_t count,
                                                 int flags, Native native) {
    if ((flags & kernel_only_send_flags) != 0) pin(fd, trigger_among(flags));
    const Buffers buffers = check_buffers(parts, count, false);
    if (buffers.kind == Buffers::Kind::doubtful) pin(fd, Trigger::odd_buffer);
    if (buffers.kind != Buffers::Kind::usable) return native();
    return carry<writing>(fd, buffers.bytes, flags & ~continues_a_call, native);
}

template <class Native>
[[gnu::noinline]] ssize_t await_a_byte(int fd, int flags, Native native) {
    const iovec one{nullptr, 1};
    return carry<reading>(fd, {&one, 1}, flags | MSG_PEEK | MSG_TRUNC, native);
}

// `waits_if_empty`: unlike read, a recv of nothing waits until there is something.
template <class Native>
[[gnu::always_inline]] inline ssize_t carry_receive(int fd, const iovec* parts, std::size_t count,
                                                    int flags, Native native,
                                                    bool waits_if_empty = true) {
    using enum Buffers::Kind;
    if ((flags & other_queue_flags) != 0) return native();
    if ((flags & ~known_flags) != 0) pin(fd, Trigger::unknown_flag);
    const Buffers buffers = check_buffers(parts, count, (flags & MSG_TRUNC) != 0);
    if (buffers.kind == usable) return carry<reading>(fd, buffers.bytes, flags, native);
    if (buffers.kind == doubtful) pin(fd, Trigger::odd_buffer);
    if (buffers.kind >= invalid || (buffers.kind == empty && !waits_if_empty)) return native();
    const ssize_t found = await_a_byte(fd, flags, native);
    return found <= 0 ? found : with_errno(buffers.kind == null ? -EFAULT : 0);
}

template <class Native>
ssize_t carry_read(int fd, const iovec* parts, std::size_t count, int flags, Native native) {
    return carry_receive(fd, parts, count, flags, native, false);
}

iovec part_of(const void* buffer, std::size_t size) { return {const_cast<void*>(buffer), size}; }

// Unlike read and write, recv and send cut their length down before they check it.
iovec clamped_part(const void* buffer, std::size_t size) {
    return part_of(buffer, std::min(size, most_bytes));
}

// What the kernel adds to the bytes of a recvmsg.
void finish_message(int fd, msghdr& message, int flags) {
    std::optional<int> queued;
    if (const LockedConnection connection{fd}; connection)
        queued = options::queue_report_of(*connection);
    if (message.msg_name != nullptr) message.msg_namelen = 0;
    message.msg_flags = flags & MSG_CMSG_CLOEXEC;
    const std::size_t room = message.msg_control != nullptr ? message.msg_controllen : 0;
    message.msg_controllen = 0;
    if (!queued) return;
    if (room < CMSG_LEN(sizeof *queued)) message.msg_flags |= MSG_CTRUNC;
    if (room < sizeof(cmsghdr)) return;
    auto* start = static_cast<std::byte*>(message.msg_control);
    cmsghdr header{};
    header.cmsg_len = std::min(room, CMSG_LEN(sizeof *queued));
    header.cmsg_level = IPPROTO_TCP;
    header.cmsg_type = TCP_CM_INQ;
    std::memcpy(start, &header, sizeof header);
    std::memcpy(start + sizeof header, &*queued, header.cmsg_len - sizeof header);
    message.msg_controllen = std::min(room, CMSG_SPACE(sizeof *queued));
}

// recvmmsg gives a pending error at once; other receives first give the bytes that came before it.
int error_ahead_of_bytes(int fd, int flags) {
    const LockedConnection connection{fd};
    return connection && (flags & MSG_ERRQUEUE) == 0 ? options::take_error(*connection) : 0;
}

// Under a seccomp filter, only the program's own call may ask the kernel for that error.
bool is_confined_to_tcp(int fd) {
    if (!process::filtered()) return false;
    const LockedConnection connection{fd};
    return connection && !connection->offload;
}

// Older kernels, such as 6.1, refuse RWF_NOWAIT on any socket before they move a byte.
bool kernel_refuses_nowait() {
    static constinit std::atomic<long> answer{0};
    if (answer == 0 && !process::filtered()) {
        const long probe =
            os::sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (probe < 0) return false;
        char byte = 0;
        const iovec part{&byte, 1};
        answer = os::sys(SYS_preadv2, probe, &part, 1, -1, 0, RWF_NOWAIT);
        os::sys(SYS_close, probe);
    }
    return answer == -EOPNOTSUPP;
}

// preadv2 and pwritev2 act on a socket only at offset -1, and most of their flags do nothing there.
std::optional<int> socket_flags(int fd, off_t offset, int flags) {
    constexpr int harmless = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND;
    if (offset != -1 || !tracked(fd)) return std::nullopt;
    if ((flags & RWF_NOWAIT) != 0 && kernel_refuses_nowait()) return std::nullopt;
    if ((flags & ~(harmless | RWF_NOWAIT)) == 0)
        return (flags & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0;
    pin(fd, Trigger::unknown_flag);
    return std::nullopt;
}

// Whether sendfile must copy the bytes itself, since the kernel's would put them on TCP.
bool must_copy_file(int fd, std::size_t count, std::optional<InKernel>& in_kernel) {
    const LockedConnection connection{fd};
    if (!connection) return false;
    if (!send_goes_to_kernel(*connection, count)) return true;
    in_kernel.emplace(*connection, writing, 0);
    return false;
}

}  // namespace

ssize_t send_piece(int fd, ConstBytes piece, bool is_first) {
    if (is_first) return ::send(fd, piece.data(), piece.size(), 0);
    const iovec part = part_of(piece.data(), piece.size());
    return carry<writing>(fd, {&part, piece.size()}, MSG_NOSIGNAL | continues_a_call,
                          [=] { return libc.send(fd, piece.data(), piece.size(), MSG_NOSIGNAL); });
}

}  // namespace sdp::preload

using namespace sdp::preload;  // NOLINT(google-build-using-namespace)
using sdp::Trigger;

SDP_EXPORT ssize_t read(int fd, void* buffer, size_t size) {
    const auto native = [=] { return libc.read(fd, buffer, size); };
    if (!tracked(fd)) return native();
    const iovec part = part_of(buffer, size);
    return carry_read(fd, &part, 1, 0, native);
}

SDP_EXPORT ssize_t readv(int fd, const iovec* parts, int count) {
    const auto native = [=] { return libc.readv(fd, parts, count); };
    return tracked(fd) ? carry_read(fd, parts, static_cast<size_t>(count), 0, native) : native();
}

SDP_EXPORT ssize_t preadv2(int fd, const iovec* parts, int count, off_t offset, int flags) {
    const auto native = [=] { return libc.preadv2(fd, parts, count, offset, flags); };
    const std::optional<int> carried = socket_flags(fd, offset, flags);
    return carried ? carry_read(fd, parts, static_cast<size_t>(count), *carried, native) : native();
}

SDP_EXPORT ssize_t recv(int fd, void* buffer, size_t size, int flags) {
    const auto native = [=] { return libc.recv(fd, buffer, size, flags); };
    if (!tracked(fd)) return native();
    const iovec part = clamped_part(buffer, size);
    return carry_receive(fd, &part, 1, flags, native);
}

SDP_EXPORT ssize_t recvfrom(int fd, void* buffer, size_t size, int flags, sockaddr* from,
                            socklen_t* from_size) {
    const auto native = [=] { return libc.recvfrom(fd, buffer, size, flags, from, from_size); };
    if (!tracked(fd) || (flags & other_queue_flags) != 0) return native();
    const iovec part = clamped_part(buffer, size);
    const ssize_t result = carry_receive(fd, &part, 1, flags, native);
    if (result < 0 || from == nullptr) return result;
    if (from_size == nullptr) return with_errno(-EFAULT);
    if (is_negative(*from_size)) return with_errno(-EINVAL);
    *from_size = 0;
    return result;
}

SDP_EXPORT ssize_t recvmsg(int fd, msghdr* message, int flags) {
    bool by_kernel = false;
    const auto native = [=, &by_kernel] {
        by_kernel = true;
        return libc.recvmsg(fd, message, flags);
    };
    if (!tracked(fd) || message == nullptr || !has_valid_name(*message)) {
        const ssize_t result = native();
        if (result >= 0) track_received_sockets(*message);
        return result;
    }
    const ssize_t result = carry_receive(fd, message->msg_iov, message->msg_iovlen, flags, native);
    if (result >= 0 && !by_kernel) finish_message(fd, *message, flags);
    return result;
}

SDP_EXPORT int recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
    if (!tracked(fd) || messages == nullptr || count == 0 ||
        (timeout != nullptr && !sdp::os::is_valid(*timeout))) {
        const int done = libc.recvmmsg(fd, messages, count, flags, timeout);
        for (int i = 0; i < done; ++i) track_received_sockets(messages[i].msg_hdr);
        return done;
    }
    if (const int error = error_ahead_of_bytes(fd, flags))
        return static_cast<int>(with_errno(-error));
    if (is_confined_to_tcp(fd)) return libc.recvmmsg(fd, messages, count, flags, timeout);
    const sdp::Instant until =
        timeout != nullptr ? sdp::os::now() + sdp::os::to_duration(*timeout) : sdp::never;
    const int saved_errno = errno;
    int done = 0;
    for (mmsghdr& message : std::span{messages, count}) {
        const ssize_t got = recvmsg(fd, &message.msg_hdr, flags & ~MSG_WAITFORONE);
        if (got < 0 && done == 0) return -1;
        if (got < 0) break;
        message.msg_len = static_cast<unsigned>(got);
        ++done;
        if ((flags & MSG_WAITFORONE) != 0) flags |= MSG_DONTWAIT;
        // As in the kernel, the time is looked at only between messages.
        if (timeout == nullptr) continue;
        *timeout = sdp::os::to_timespec(until - sdp::os::now());
        if (timeout->tv_sec == 0 && timeout->tv_nsec == 0) break;
    }
    errno = saved_errno;
    return done;
}

SDP_EXPORT ssize_t write(int fd, const void* buffer, size_t size) {
    const auto native = [=] { return libc.write(fd, buffer, size); };
    if (!tracked(fd)) return native();
    const iovec part = part_of(buffer, size);
    return carry_send(fd, &part, 1, 0, native);
}

SDP_EXPORT ssize_t writev(int fd, const iovec* parts, int count) {
    const auto native = [=] { return libc.writev(fd, parts, count); };
    return tracked(fd) ? carry_send(fd, parts, static_cast<size_t>(count), 0, native) : native();
}

SDP_EXPORT ssize_t pwritev2(int fd, const iovec* parts, int count, off_t offset, int flags) {
    const auto native = [=] { return libc.pwritev2(fd, parts, count, offset, flags); };
    const std::optional<int> carried = socket_flags(fd, offset, flags);
    return carried ? carry_send(fd, parts, static_cast<size_t>(count), *carried, native) : native();
}

SDP_EXPORT ssize_t send(int fd, const void* buffer, size_t size, int flags) {
    const auto native = [=] { return libc.send(fd, buffer, size, flags); };
    if (!tracked(fd)) return native();
    const iovec part = clamped_part(buffer, size);
    return carry_send(fd, &part, 1, flags, native);
}

SDP_EXPORT ssize_t sendto(int fd, const void* buffer, size_t size, int flags, const sockaddr* to,
                          socklen_t to_size) {
    const auto native = [=] { return libc.sendto(fd, buffer, size, flags, to, to_size); };
    if (!tracked(fd) || (to != nullptr && to_size > sizeof(sockaddr_storage))) return native();
    const iovec part = clamped_part(buffer, size);
    return carry_send(fd, &part, 1, flags, native);
}

SDP_EXPORT ssize_t sendmsg(int fd, const msghdr* message, int flags) {
    const auto native = [=] { return libc.sendmsg(fd, message, flags); };
    pin_passed_descriptors(message);
    if (!tracked(fd) || message == nullptr || !has_valid_name(*message)) return native();
    if (message->msg_controllen > 0) pin(fd, Trigger::control_message);
    return carry_send(fd, message->msg_iov, message->msg_iovlen, flags, native);
}

SDP_EXPORT int sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
    if (messages == nullptr || count == 0) return libc.sendmmsg(fd, messages, count, flags);
    const std::span all{messages, std::min<unsigned>(count, IOV_MAX)};
    if (!tracked(fd)) {
        for (const mmsghdr& message : all) pin_passed_descriptors(&message.msg_hdr);
        return libc.sendmmsg(fd, messages, count, flags);
    }
    const int saved_errno = errno;
    int done = 0;
    for (mmsghdr& message : all) {
        const ssize_t sent = sendmsg(fd, &message.msg_hdr, flags);
        if (sent < 0 && done == 0) return -1;
        if (sent < 0) break;
        message.msg_len = static_cast<unsigned>(sent);
        ++done;
        size_t size = 0;
        for (const iovec& part : std::span{message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen})
            size += part.iov_len;
        if (static_cast<size_t>(sent) < size) break;
    }
    errno = saved_errno;
    return done;
}

SDP_EXPORT ssize_t sendfile(int fd, int file, off_t* offset, size_t count) noexcept {
    pin(file, Trigger::sendfile);
    if (tracked(fd) && count > 0) {
        // Unlike the calls that it is made of here, sendfile is no cancellation point.
        int cancel_state = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
        std::optional<InKernel> in_kernel;
        std::optional<ssize_t> result;
        if (must_copy_file(fd, count, in_kernel)) result = copy_file(fd, file, offset, count);
        pthread_setcancelstate(cancel_state, nullptr);
        if (in_kernel) return in_kernel->end(libc.sendfile(fd, file, offset, count));
        if (result) return *result;
        pin(fd, Trigger::sendfile);
    }
    return libc.sendfile(fd, file, offset, count);
}

// libc's own versions of these two call its own read and write.

SDP_EXPORT int eventfd_read(int fd, eventfd_t* value) {
    return read(fd, value, sizeof *value) == sizeof *value ? 0 : -1;
}

SDP_EXPORT int eventfd_write(int fd, eventfd_t value) {
    return write(fd, &value, sizeof value) == sizeof value ? 0 : -1;
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
SDP_EXPORT ssize_t __read_chk(int fd, void* buffer, size_t size, size_t capacity) {
    if (size > capacity) __chk_fail();
    return read(fd, buffer, size);
}

SDP_EXPORT ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t capacity, int flags) {
    if (size > capacity) __chk_fail();
    return recv(fd, buffer, size, flags);
}

SDP_EXPORT ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t capacity, int flags,
                                  sockaddr* from, socklen_t* from_size) {
    if (size > capacity) __chk_fail();
    return recvfrom(fd, buffer, size, flags, from, from_size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

SDP_ALIAS(__read, read);
SDP_ALIAS(__write, write);
SDP_ALIAS(__send, send);
SDP_ALIAS(preadv64v2, preadv2);
SDP_ALIAS(pwritev64v2, pwritev2);
SDP_ALIAS(sendfile64, sendfile);
