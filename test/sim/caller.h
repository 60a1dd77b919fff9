// A thread of the application, cut into steps: it makes calls, waits, and is woken.
#pragma once

#include "test/sim/world.h"

namespace sdp::sim {

class Caller {
public:
    Caller(World& world, unsigned end, fabric::Side side, const Habits& habits);
    virtual ~Caller() = default;

    // Takes one step, unless it is asleep or finished.
    bool step();
    [[nodiscard]] bool finished() const { return state_ == State::idle && !has_work(); }
    // When it will wake by itself.
    [[nodiscard]] Instant alarm() const;
    // For when nothing is under way: a sleeper that looks again must find nothing to do.
    void check_sleep();
    void check_old_buffers();
    [[nodiscard]] std::string describe() const;

protected:
    using Step = transfer::Step;

    [[nodiscard]] virtual bool has_work() const = 0;
    [[nodiscard]] virtual bool may_start() const { return true; }
    virtual void begin(IoCursor bytes, bool may_wait) = 0;
    virtual Step attempt() = 0;
    virtual bool settle() = 0;
    virtual void finish() {}
    [[nodiscard]] virtual bool held() const = 0;
    // What poll would say.
    virtual bool ready() = 0;
    // Whether it was right to leave this caller asleep although it could move some bytes.
    [[nodiscard]] virtual bool may_oversleep() const { return false; }
    [[nodiscard]] virtual bool abandoned() const { return false; }

    [[nodiscard]] bool anyone_held() const {
        return held() || end_.holders[side_ - 1] > (was_held_ ? 1U : 0U);
    }

    World& world_;
    End& end_;
    End& peer_;
    const Habits& habits_;
    std::vector<std::byte> buffer_;
    std::size_t moved_ = 0;  // by this call
    Step last_step_;

private:
    enum class State : std::uint8_t { idle, calling, settling, polling };

    void start_call();
    void end_call();
    bool look();
    bool look_at_call();
    void wait();
    [[nodiscard]] bool woken() const;

    const fabric::Side side_;
    State state_ = State::idle;
    std::vector<iovec> parts_;
    std::deque<std::vector<std::byte>> old_buffers_;
    bool may_wait_ = false;
    bool was_held_ = false;
    Instant start_at_{};
    Instant time_out_ = never;

    bool spins_ = false;
    bool armed_ = false;
    bool asleep_ = false;
    std::uint32_t futex_seen_ = 0;
    std::uint32_t events_seen_ = 0;
    std::uint64_t wakes_seen_ = 0;
};

std::unique_ptr<Caller> make_writer(World& world, unsigned end);
std::unique_ptr<Caller> make_reader(World& world, unsigned end);

}  // namespace sdp::sim
