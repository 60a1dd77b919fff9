// The very call or option that sent a connection to TCP. The numbers are stable: only append.
#pragma once

#include "sdp/stats/reason.h"

// X(identifier, its name for the user, the reason that it gives)
#define SDP_TRIGGERS(X)                                                        \
    X(none, "", none)                                                          \
    X(msg_oob, "MSG_OOB", unsupported_call)                                    \
    X(msg_zerocopy, "MSG_ZEROCOPY", unsupported_call)                          \
    X(msg_fastopen, "MSG_FASTOPEN", unsupported_call)                          \
    X(unknown_flag, "an unknown flag of a send or receive", unsupported_call)  \
    X(odd_buffer, "a buffer outside the address space", unsupported_call)      \
    X(control_message, "sendmsg with a control message", unsupported_call)     \
    X(o_async, "O_ASYNC", unsupported_call)                                    \
    X(fioasync, "FIOASYNC", unsupported_call)                                  \
    X(so_rcvlowat, "SO_RCVLOWAT", unsupported_call)                            \
    X(so_sndbuf, "SO_SNDBUF", unsupported_call)                                \
    X(so_peek_off, "SO_PEEK_OFF", unsupported_call)                            \
    X(so_timestamp, "SO_TIMESTAMP", unsupported_call)                          \
    X(so_timestampns, "SO_TIMESTAMPNS", unsupported_call)                      \
    X(so_timestamping, "SO_TIMESTAMPING", unsupported_call)                    \
    X(tcp_repair, "TCP_REPAIR", unsupported_call)                              \
    X(tcp_ulp, "TCP_ULP", unsupported_call)                                    \
    X(tls_tx, "TLS_TX", unsupported_call)                                      \
    X(tls_rx, "TLS_RX", unsupported_call)                                      \
    X(tcp_fastopen_connect, "TCP_FASTOPEN_CONNECT", unsupported_call)          \
    X(tcp_zerocopy_receive, "TCP_ZEROCOPY_RECEIVE", unsupported_call)          \
    X(disconnect, "connect to AF_UNSPEC", unsupported_call)                    \
    X(splice, "splice", unsupported_call)                                      \
    X(sendfile, "sendfile", unsupported_call)                                  \
    X(aio_read, "aio_read", unsupported_call)                                  \
    X(aio_write, "aio_write", unsupported_call)                                \
    X(lio_listio, "lio_listio", unsupported_call)                              \
    X(io_submit, "io_submit", unsupported_call)                                \
    X(ring_request, "io_uring_enter", unsupported_call)                        \
    X(ring_registration, "io_uring_register", unsupported_call)                \
    X(polling_ring, "IORING_SETUP_SQPOLL", unsupported_call)                   \
    X(unseen_ring, "an io_uring whose requests are unseen", unsupported_call)  \
    X(unknown_epoll_set, "epoll_ctl on an inherited set", unsupported_call)    \
    X(registered_duplicate, "close of a duplicate in epoll", unsupported_call) \
    X(standard_descriptor, "descriptor 0, 1 or 2", stdio)                      \
    X(standard_stream, "stdin or stdout", stdio)                               \
    X(fdopen, "fdopen", stdio)                                                 \
    X(dprintf, "dprintf", stdio)                                               \
    X(backtrace_symbols_fd, "backtrace_symbols_fd", stdio)                     \
    X(exec, "exec", exec)                                                      \
    X(posix_spawn, "posix_spawn", exec)                                        \
    X(system, "system", exec)                                                  \
    X(popen, "popen", exec)                                                    \
    X(wordexp, "wordexp", exec)                                                \
    X(scm_rights, "SCM_RIGHTS", passed)                                        \
    X(pidfd_getfd, "pidfd_getfd", passed)                                      \
    X(clone, "clone", forked)                                                  \
    X(unshare, "unshare", confined)                                            \
    X(setns, "setns", confined)                                                \
    X(seccomp, "seccomp", confined)                                            \
    X(landlock, "landlock_restrict_self", confined)                            \
    X(dlmopen, "dlmopen", bypassed)                                            \
    X(ring_code, "code that uses io_uring without libc", unsupported_call)

namespace sdp {

enum class Trigger : std::uint8_t {
#define SDP_TRIGGER(identifier, name, reason) identifier,
    SDP_TRIGGERS(SDP_TRIGGER)
#undef SDP_TRIGGER
};

// The number may come from another process, or from a later release.
constexpr std::string_view name_of(Trigger trigger) {
    switch (trigger) {
#define SDP_TRIGGER(identifier, name, reason) \
    case Trigger::identifier:                 \
        return name;
        SDP_TRIGGERS(SDP_TRIGGER)
#undef SDP_TRIGGER
    }
    return "unknown";
}

inline constexpr std::array reasons_of_triggers{
#define SDP_TRIGGER(identifier, name, reason) Reason::reason,
    SDP_TRIGGERS(SDP_TRIGGER)
#undef SDP_TRIGGER
};

// A reason, with its trigger if it has one. It stands wherever either would.
struct alignas(2) Grounds {
    constexpr Grounds(Reason given = Reason::none) noexcept : reason{given} {}
    constexpr Grounds(Trigger given)
        : reason{reasons_of_triggers[static_cast<std::size_t>(given)]}, trigger{given} {}
    constexpr operator Reason() const { return reason; }

    Reason reason;
    Trigger trigger = Trigger::none;
};

}  // namespace sdp
