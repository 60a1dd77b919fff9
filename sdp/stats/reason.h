// Why a connection is on TCP, or goes without zero copy. Codes and numbers are stable: only append.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

// X(code, what it means and what to do about it)
#define SDP_REASONS(X)                                                                             \
    X(none, "")                                                                                    \
    X(not_busy, "Too few reads and writes so far. Set offload_after to 0 to offload sooner.")      \
    X(meeting, "Looking for the other end, or switching over. It ends within a few more calls.")   \
    X(no_peer,                                                                                     \
      "The other end did not answer. Run it under libsdp too, in the same network namespace or "   \
      "with the same meeting_dir.")                                                                \
    X(rule, "A 'use tcp' rule matches. 'sdp config explain' shows which.")                         \
    X(config_error, "The configuration has an error. 'sdp config check' shows it.")                \
    X(peer_identity,                                                                               \
      "The process that answered does not own the other socket. Check that it runs as the user "   \
      "who holds that socket, and sets no SO_MAX_PACING_RATE if another user accepted it.")        \
    X(version, "The two ends share no protocol version. Run the same release on both.")            \
    X(no_resources,                                                                                \
      "The library has used its share of the limit on descriptors, address space or threads, or "  \
      "was refused memory. Raise the process's limits.")                                           \
    X(forked, "Several processes use the socket. Keep each connection in one process.")            \
    X(exec, "Another program inherits the socket. Make it close-on-exec if that is not meant.")    \
    X(passed, "The socket was sent to another process. With adopt, it may offload there.")         \
    X(stdio, "The socket is used through stdio or as descriptor 0, 1 or 2. Use read and write.")   \
    X(unsupported_call,                                                                            \
      "The program uses a call or option that only the kernel can serve. Turn it off in the "      \
      "program.")                                                                                  \
    X(confined,                                                                                    \
      "The process changed its namespaces, added a seccomp filter or scoped its Unix sockets "     \
      "with "                                                                                      \
      "Landlock; or, for RDMA, changed its user once it had threads or connections. Confine it "   \
      "first.")                                                                                    \
    X(peer_left, "The other end closed, died or went back to TCP. See the reason at that end.")    \
    X(protocol_error, "The other end broke the protocol, so the connection was reset. Report it.") \
    X(remote_peer, "The other end is on another host, and fabric is shm. Set fabric to auto.")     \
    X(no_rdma,                                                                                     \
      "No RDMA device, route or library leads to the other host. Run 'sdp doctor'. For "           \
      "a container on this host, set meeting_dir.")                                                \
    X(no_key, "RDMA needs a key on both hosts. Run 'sdp keygen', and copy the key across.")        \
    X(wrong_key, "The two hosts hold different keys. Copy one host's key to the other.")           \
    X(locked_memory, "Too little locked memory for RDMA. Raise 'ulimit -l'.")                      \
    X(ptrace_denied,                                                                               \
      "The kernel forbids copies between the two processes, so all goes by BCopy. Under Yama, "    \
      "set allow_ptrace to yes on both ends; in a container, allow process_vm_readv.")             \
    X(other_user,                                                                                  \
      "The ends run as different users or in different PID namespaces, so all goes by BCopy. "     \
      "Run them alike for zero copy.")                                                             \
    X(port_busy,                                                                                   \
      "Another connection holds this one's local port, which RDMA needs too. It is tried again "   \
      "later; a wider ip_local_port_range makes it rarer.")                                        \
    X(rewritten,                                                                                   \
      "NAT or a proxy lies between the ends, or has given this connection's addresses to "         \
      "another. "                                                                                  \
      "Between network namespaces, set meeting_dir; else connect by a way that no rule rewrites.") \
    X(unproven,                                                                                    \
      "The ends could not prove that they hold one connection. Set net.ipv4.tcp_timestamps to 1, " \
      "and keep the listener's backlog from overflowing. Under conntrack, listen without MPTCP.")  \
    X(bypassed,                                                                                    \
      "Code in the process can get around the library: it called dlmopen, or it looks up libc's "  \
      "own functions and may not change its memory protection. Load such code with dlopen.")       \
    X(max_memory, "The process's buffered bytes have reached max_memory. Raise that setting.")     \
    X(stalled,                                                                                     \
      "The reader stopped while TCP had more room than the library, or under TCP_USER_TIMEOUT. "   \
      "It offloads again once bytes flow.")                                                        \
    X(inherited,                                                                                   \
      "The process inherited the socket from another program, or was sent it. Set adopt to yes, "  \
      "if every other holder closes it or runs under libsdp.")                                     \
    X(rdma_failed,                                                                                 \
      "The RDMA connection, its path or its device failed, and the stream went on over TCP. Run "  \
      "'sdp doctor' on both hosts.")                                                               \
    X(meeting_dir_missing,                                                                         \
      "The process sees no directory at meeting_dir, or no /proc. Mount it at both ends.")         \
    X(meeting_dir_denied,                                                                          \
      "The process may not make sockets in meeting_dir. Mount it writable, and let this user "     \
      "write to it.")                                                                              \
    X(meeting_dir_full,                                                                            \
      "The file system of meeting_dir has no room for another entry. Remove files from it.")       \
    X(old_kernel,                                                                                  \
      "The kernel is too old. Shared memory needs Linux 4.19 or RHEL 8's 4.18, its zero copy "     \
      "5.3, and RDMA 5.12.")

namespace sdp {

enum class Reason : std::uint8_t {
#define SDP_REASON(code, advice) code,
    SDP_REASONS(SDP_REASON)
#undef SDP_REASON
};

struct ReasonText {
    std::string_view code, advice;
};

inline constexpr std::array reason_texts{
#define SDP_REASON(code, advice) ReasonText{#code, advice},
    SDP_REASONS(SDP_REASON)
#undef SDP_REASON
};

// The number may come from another process, or from a later release.
constexpr ReasonText describe(Reason reason) {
    const auto index = static_cast<std::size_t>(reason);
    return index < reason_texts.size() ? reason_texts[index] : ReasonText{"unknown", ""};
}

}  // namespace sdp
