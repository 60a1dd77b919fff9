// One seed's run: two applications, their meetings, and the faults that befall them.
#include "test/stream/application.h"

namespace sdp::sim {
namespace {

class Run {
public:
    Run(std::uint64_t seed, bool tracing, Coverage& coverage)
        : world_{seed, tracing, coverage},
          // Most runs are small, and some fill the window.
          largest_{random_.one_in(7) ? random_.pick<std::size_t>({60'000, 150'000})
                                     : random_.pick<std::size_t>({10, 300, 3000, 8000})},
          ends_{Application{world_, 0, largest_}, Application{world_, 1, largest_}} {}

    void play() {
        scheduler_.trace("on %s, calls up to %zu", world_.on_rdma ? "RDMA" : "shm", largest_);
        for (FakeSocket& socket : world_.sockets)
            scheduler_.add_machine([&socket] { return socket.step(); });
        scheduler_.add_machine([this] { return world_.medium->step(); });
        scheduler_.spawn(Scheduler::outside, "meetings", arrange_meetings());
        if (random_.one_in(2)) scheduler_.spawn(Scheduler::outside, "faults", inject_faults());
        if (world_.on_rdma && random_.one_in(2))
            scheduler_.spawn(Scheduler::outside, "fabric", fail_fabric());
        if (random_.one_in(4)) scheduler_.spawn(Scheduler::outside, "memory", starve());
        world_.sockets[0].delayed = random_.one_in(3);
        scheduler_.spawn(Scheduler::outside, "network", end_delay());
        scheduler_.run([this] {
            ends_[0].inspect(ends_[1]);
            ends_[1].inspect(ends_[0]);
        });
    }

private:
    Application& any_end() { return ends_.at(random_.below(2)); }
    [[nodiscard]] bool over() const { return ends_[0].owner.closed() || ends_[1].owner.closed(); }
    Duration random_duration(bool beyond_deadlines) {
        if (beyond_deadlines) return random_.pick({15s, 15s, 70s});
        return Duration{random_.size(1'000'000'000)};
    }

    Task arrange_meetings() {
        const bool overtakes = world_.sockets[0].delayed;
        if (overtakes || random_.one_in(4)) {
            const auto backlog =
                static_cast<std::int64_t>(overtakes ? 1 : random_.between(1, largest_));
            co_await scheduler_.until_rest_or(
                [this, backlog] { return world_.oracle.owed(1) >= backlog; });
        }
        for (int left = 4; left > 0; --left) {
            co_await scheduler_.until([this] {
                return over() || (ends_[0].owner.may_meet() && ends_[1].owner.may_meet());
            });
            if (over()) break;
            world_.medium->connect();
            for (Application& end : ends_) end.owner.meet();
        }
        co_return 0;
    }

    // The channel overtakes what TCP carries before the seam.
    Task end_delay() {
        if (!world_.sockets[0].delayed) co_return 0;
        co_await scheduler_.sleep(Duration{random_.between(1, 10'000'000)});
        world_.sockets[0].delayed = false;
        co_return 0;
    }

    // Replays get little memory or none, for a while.
    Task starve() {
        Application& victim = any_end();
        victim.owner.socket.memory_left = random_.one_in(2) ? 0 : random_.size(largest_);
        co_await scheduler_.until([this, &victim] {
            return world_.oracle.facts(victim.owner.end).replay_stuck ||
                   victim.owner.kernel.closed();
        });
        if (random_.one_in(4)) {
            for (std::size_t left = random_.size(16); left > 0; --left) co_await scheduler_.yield();
            victim.owner.kill();
        }
        co_await scheduler_.sleep(random_duration(random_.one_in(4)));
        scheduler_.trace("memory is free again");
        victim.owner.socket.memory_left.reset();
        co_return 0;
    }

    Task fail_fabric() {
        for (std::size_t left = random_.size(3); left > 0; --left) {
            co_await any_end().await_some_moment();
            for (std::size_t steps = random_.size(64); steps > 1; --steps)
                co_await scheduler_.yield();
            if (!world_.medium->fail()) continue;
            scheduler_.trace("the fabric fails");
            ++world_.coverage.fabric_failures;
        }
        co_return 0;
    }

    Task inject_faults() {
        for (std::size_t left = random_.size(3); left > 0; --left) {
            Application& victim = any_end();
            co_await victim.await_some_moment();
            const std::size_t kind = random_.below(10);
            if (kind < 2) {
                victim.owner.kill();
            } else if (kind < 4) {
                victim.owner.process.steps_to_live = random_.size(12);
            } else if (kind < 7) {
                co_await stop(victim.owner);
            } else {
                shrink(victim.owner);
            }
        }
        co_return 0;
    }

    Task stop(Owner& victim) {
        const bool beyond_deadlines = random_.one_in(4);
        scheduler_.trace("%c is stopped", 'A' + victim.end);
        if (beyond_deadlines) world_.oracle.note_long_stop();
        victim.process.stopped = true;
        co_await scheduler_.sleep(random_duration(beyond_deadlines));
        if (random_.one_in(2)) victim.kill();
        scheduler_.trace("%c is continued", 'A' + victim.end);
        victim.process.stopped = false;
        co_return 0;
    }

    // Behind the stream's back, as by a relative or the administrator.
    void shrink(Owner& victim) {
        FakeSocket::Buffers& buffers = victim.kernel.buffers;
        buffers.send = buffers.stretched = std::max<std::size_t>(largest_ / 16, random_.size(3000));
        world_.sockets.at(1 - victim.end).buffers.receive = buffers.send;
        victim.socket.room_in_doubt = true;
        // The kernel wakes pollers when a buffer's size is set.
        victim.kernel.edges = ~0U;
        scheduler_.trace("%c's buffer shrinks to %zu", 'A' + victim.end, buffers.send);
    }

    World world_;
    Random& random_ = world_.random;
    Scheduler& scheduler_ = world_.scheduler;
    const std::size_t largest_;
    std::array<Application, 2> ends_;
};

}  // namespace

void run_seed(std::uint64_t seed, bool tracing, Coverage& coverage) {
    Run{seed, tracing, coverage}.play();
}

}  // namespace sdp::sim
