// How the two ends of a connection find a candidate for each other, and get a channel to it.
#pragma once

#include <memory>

#include "config/settings.h"
#include "sdp/kernel/syn.h"
#include "sdp/meeting/path.h"

namespace sdp {

// What a meeting needs from its connection.
class MeetingHost {
public:
    [[nodiscard]] virtual int fd() const = 0;
    [[nodiscard]] virtual bool accepted() const = 0;
    [[nodiscard]] virtual const config::Settings& settings() const = 0;
    // Names the connection to the runtime, and to bells.
    [[nodiscard]] virtual std::uint32_t cookie() const = 0;
    // To be called once the peer has answered, and before a channel exists. It starts the
    // runtime. Anything but Reason::none means that the meeting must fail with that reason.
    virtual Reason commit() = 0;
    // Undoes that, for a meeting that goes on without the peer that answered.
    virtual void withdraw() {}

protected:
    ~MeetingHost() = default;
};

// One attempt. It is stepped from the application's calls, and by the runtime, with the
// connection's lock held; it never blocks. Destroying it abandons the attempt.
class Meeting {
public:
    struct Outcome {
        enum class Kind : std::uint8_t {
            pending,
            met,
            failed,   // worth another attempt later
            hopeless  // for this connection
        };
        Kind kind = Kind::pending;
        Reason reason = Reason::meeting;
        std::unique_ptr<Path> path{};
    };

    Meeting() = default;
    Meeting(const Meeting&) = delete;
    Meeting& operator=(const Meeting&) = delete;
    virtual ~Meeting() = default;

    // `idle`: the step does not come from a call on the connection.
    // `last_chance`: the attempt has gone on for long enough, and ends if this step stays pending.
    virtual Outcome step(MeetingHost& host, bool idle, bool last_chance) = 0;
    [[nodiscard]] virtual bool by_rdma() const { return false; }
    // Whether it may hold a name or a line on this host. That must not outlast the owner's
    // deadline, nor stand in a forked child's way.
    [[nodiscard]] virtual bool on_host() const { return !by_rdma(); }
    // For one that is both: it goes on by RDMA alone.
    virtual void leave_host() {}
    // Whether a peer on this host has answered, so that the connection may be committed.
    [[nodiscard]] virtual bool was_answered() const { return false; }
    // Why nobody has answered, so far as that will also hold for later connections.
    [[nodiscard]] virtual Reason silence() const { return Reason::no_peer; }

    // Its owner keeps these.
    const Instant began = os::now();
    Instant last_call = began;
    Instant timer{};
    std::uint32_t steps = 0;
};

// Picks the fabric. Null, with the reason, if none can serve.
std::unique_ptr<Meeting> begin_meeting(const MeetingHost& host, const tcp::FourTuple& ends,
                                       Syn& syn, Reason& reason);
// For a client: whether a rule seems to have sent it elsewhere than it dialled.
bool is_diverted(int fd, const tcp::FourTuple& ends);

}  // namespace sdp
