// Who owns the other end of a TCP connection on this host.
#pragma once

#include <sys/types.h>

#include "sdp/tcp.h"

namespace sdp {

struct OtherEnd {
    bool here = false;   // a socket in this network namespace has exactly the reverse four-tuple
    bool owned = false;  // it is established and accepted, and `uid` is a real user
    uid_t uid = 0;
};

OtherEnd look_up_other_end(const tcp::FourTuple& ends);

}  // namespace sdp
