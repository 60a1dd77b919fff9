// Keeps a connection's Record in step with one offload.
#pragma once

#include "sdp/meeting/path.h"
#include "sdp/stream/stream.h"

namespace sdp {

class OffloadCounters {
public:
    explicit OffloadCounters(Record& record);
    OffloadCounters(const OffloadCounters&) = delete;
    OffloadCounters& operator=(const OffloadCounters&) = delete;
    ~OffloadCounters() { record_.hand_backs += carried_ ? 1 : 0; }

    [[nodiscard]] Record& record() const { return record_; }
    // After a send or receive. True if update() is due too.
    bool count_bytes(const transfer::Endpoint& endpoint, const fabric::Counters& fabric);
    void update(stream::Stream& stream, const Path& path, int fd);

    // Whether either direction has been on SDP.
    [[nodiscard]] bool carried() const { return carried_; }
    // The first reason given is the one that is shown.
    void blame(Grounds reason) {
        if (blamed_ == Reason::none) blamed_ = reason;
    }
    void blame_instead(Grounds reason) { blamed_ = reason; }
    [[nodiscard]] Grounds why_it_ended() const {
        return blamed_ == Reason::none ? Grounds{Reason::peer_left} : blamed_;
    }

private:
    Record& record_;
    bool carried_ = false;
    Grounds blamed_ = Reason::none;
    const Record earlier_;  // as this offload found it
};

}  // namespace sdp
