// How much a kernel socket takes without blocking. docs/architecture.md lists what limits that.
#pragma once

#include <cstddef>

namespace sdp::send_room {

// The most that the kernel charges for a packet beyond its payload.
inline constexpr std::size_t packet_overhead = 2304;

// Finds out how far a send buffer can be stretched. It needs a free descriptor for a moment, which
// a replay cannot count on.
void learn_limit();

// What is left of the send buffer, overhead included.
std::size_t free_now(int fd);
// About what the program could queue at this end, with its own settings.
std::size_t usual(int fd);
// Whether the program has left that to the kernel. Before Linux 5.14 it cannot tell of SO_SNDBUF.
bool tunes_itself(int fd);
// The payload that the socket takes under LiftedLimits, whatever the peer does.
std::size_t assured(int fd);
// The same, whatever SO_SNDBUF is set to meanwhile.
std::size_t assured_at_any_size(int fd);

// Lets a socket queue all that it can, for a moment. What is queued meanwhile stays queued.
class LiftedLimits {
public:
    explicit LiftedLimits(int fd);
    LiftedLimits(const LiftedLimits&) = delete;
    LiftedLimits& operator=(const LiftedLimits&) = delete;
    ~LiftedLimits();

private:
    const int fd_;
    const int unsent_limit_;
    const int size_;
    const int locks_;
    const bool stretched_;
};

}  // namespace sdp::send_room
