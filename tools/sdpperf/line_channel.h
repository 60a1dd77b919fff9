// Lines of text over a socket, read with a deadline.
#pragma once

#include <string>
#include <string_view>

#include "tools/sdpperf/socket.h"

namespace sdp::perf {

class LineChannel {
public:
    static constexpr std::size_t max_line_bytes = 16 << 10;

    // `peer` names the other side in errors.
    LineChannel(Descriptor socket, std::string peer)
        : socket_{std::move(socket)}, peer_{std::move(peer)} {}

    void send(std::string line) const;
    // Gives up early if `onlooker`, for whom the line is meant, hangs up.
    std::string receive(double timeout_seconds, const LineChannel* onlooker = nullptr);

    int fd() const { return socket_.get(); }
    const std::string& peer() const { return peer_; }

private:
    Descriptor socket_;
    std::string peer_;
    std::string unread_;
};

}  // namespace sdp::perf
