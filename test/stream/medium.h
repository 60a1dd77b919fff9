// What joins two streams: a pair of channels, with the ways in which it wakes and fails.
#pragma once

#include "fabric/channel.h"
#include "test/stream/scheduler.h"

namespace sdp::sim {

// It rings the bells in Process.
class Medium {
public:
    virtual ~Medium() = default;

    // Makes a new pair of channels. Both ends are done with the last one.
    virtual void connect() = 0;
    virtual fabric::Channel& end(unsigned index) = 0;
    // That end lets go of its channel: by destroying it if `orderly`, and else by dying.
    virtual void close(unsigned index, bool orderly) = 0;
    // Lets the fabric do something. False if it has nothing to do.
    virtual bool step() = 0;
    // False if this fabric cannot fail, or is not in use.
    virtual bool fail() = 0;
    // Whether it has failed, and that end has no way to know.
    [[nodiscard]] virtual bool is_unaware(unsigned /*index*/) const { return false; }
    virtual void note_expectation(unsigned /*index*/, bool /*expects_word*/) {}
    // Whether a device could still reach that end's buffer.
    [[nodiscard]] virtual bool reaches(unsigned index, ConstBytes buffer) const = 0;
    // Whether the peer's death is announced, and whether TCP is the only sign of it.
    [[nodiscard]] virtual bool announces_death() const = 0;
    [[nodiscard]] virtual bool hides_death() const = 0;
};

// What a poller of that process arms a side with.
constexpr std::uint64_t bell_of(unsigned process, fabric::Side side) {
    return (process + 1) * 4 + side;
}

std::unique_ptr<Medium> make_shm_medium(Random& random, Scheduler& scheduler);
std::unique_ptr<Medium> make_rdma_medium(Random& random, Scheduler& scheduler);

}  // namespace sdp::sim
