// The frame of a scenario in which one call sends a stream back to TCP.
#pragma once

#include "test/socket/harness.h"

// `call` is made on the end `b` of a pair that has unread bytes waiting in both directions.
template <class Call>
void hands_back(sdp::Reason reason, Call call) {
    const Pair pair = loaded_pair();
    call(pair.a, pair.b);
    settle(pair);
    expect_on_tcp(pair.b, reason);
    close(pair.a.fd);
    close(pair.b.fd);
}
