// Who owns the other end of a TCP connection on this host.
#pragma once

#include <sys/types.h>

#include "sdp/kernel/tcp.h"

namespace sdp {

struct OtherEnd {
    bool here = false;   // a socket in this network namespace has exactly the reverse four-tuple
    bool owned = false;  // it is open and accepted, so `uid` is its owner's
    uid_t uid = 0;
    std::optional<uid_t> vouched_for{};  // by a holder who is not its owner
    std::uint64_t bytes_received = 0;
    std::uint32_t segments_received = 0;  // with payload

    [[nodiscard]] bool is_held_by(uid_t user) const {
        return owned && (user == uid || user == vouched_for);
    }
};

// It holds a descriptor, so that a look-up takes only a microsecond or two.
class OtherEndProbe {
public:
    // It looks through `lent` if that is open, and else at our own network namespace.
    explicit OtherEndProbe(int lent = -1);
    OtherEndProbe(const OtherEndProbe&) = delete;
    OtherEndProbe& operator=(const OtherEndProbe&) = delete;
    ~OtherEndProbe();

    // A descriptor through which a process in any namespace sees that socket, and no other; or a
    // negative errno.
    static long make_one_to_lend(int socket);

    [[nodiscard]] OtherEnd look_up(const tcp::FourTuple& ends) const;
    // A thread may have entered another namespace, where the same four-tuple is a stranger's.
    [[nodiscard]] bool sees_network_of(int socket) const;

private:
    [[nodiscard]] OtherEnd look_up(const tcp::FourTuple& ends, std::uint32_t device) const;

    bool lent_;
    long fd_;
};

// Shows the other end that our user holds this socket, if another user owns it.
void vouch_for_own_user(int socket);

// A process's effective user, as it is now. Nothing if the process is gone or hidden.
std::optional<uid_t> user_of(int pidfd, pid_t pid);
// What that does before Linux 6.13, in ten times as long.
std::optional<uid_t> user_in_proc(int pidfd, pid_t pid);

// Whether other users may show as this one too.
bool may_be_unmapped(uid_t uid);

}  // namespace sdp
