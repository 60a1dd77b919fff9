// Simulated time, and who runs next: the threads of two processes, or the world around them.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "os/clock.h"
#include "test/sim/pair.h"
#include "test/sim/random.h"
#include "test/stream/task.h"

namespace sdp::sim {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// What the rest of the world can see of a process, and do to it.
struct Process {
    bool alive = true;
    bool stopped = false;
    // If not 0, it is killed at so many more of its steps that others can see.
    std::size_t steps_to_live = 0;
    std::function<void()> kill;
    // The buffers of the calls that are under way.
    ConstBytes sending, receiving;
    // How often each side's bell has been rung.
    std::array<std::uint32_t, 2> rings{};
    bool service_rung = false;
};

class Scheduler {
public:
    // Threads that belong to neither process.
    static constexpr unsigned outside = 2;

    struct Suspend : std::suspend_always {
        std::coroutine_handle<>* next;
        void await_suspend(std::coroutine_handle<> handle) const { *next = handle; }
    };
    // A periodic timer does not keep the world from being at rest.
    enum class Timer : std::uint8_t { once, periodic };

    Scheduler(Random& random, bool tracing);

    [[nodiscard]] Instant now() const { return now_; }
    Process& process(unsigned index) { return processes_.at(index); }

    void spawn(unsigned process, const char* name, Task task);
    // Something that moves by itself. `step` says whether it had anything to do.
    void add_machine(std::function<bool()> step);
    // Until every thread has ended. `inspect` is called whenever the world is at rest.
    void run(const std::function<void()>& inspect);

    // --- For the running thread ---

    template <class Ready>
    Suspend until(Ready ready, Instant deadline = never, Timer timer = Timer::once) {
        running_->ready = ready;
        return suspend(deadline, timer, false);
    }
    template <class Ready>
    Suspend until_rest_or(Ready ready) {
        running_->ready = ready;
        return suspend(never, Timer::once, true);
    }
    Suspend until_rest() {
        return until_rest_or([] { return false; });
    }
    Suspend sleep(Duration duration) {
        return until([] { return false; }, now_ + duration);
    }
    Suspend yield() {
        return until([] { return true; });
    }

    // In the middle of a thread's step, where it enters the kernel: the other process and the
    // machines may run. If `visible`, the call changes the world, and is a place to be killed at.
    void preempt(bool visible);
    // No more of that until the thread next waits.
    void freeze() { running_->frozen = true; }
    [[nodiscard]] bool frozen() const { return running_->frozen; }

    void trace(const char* text) const { trace("%s", text); }
    template <class... Values>
    void trace(const char* format, Values... values) const {
        if (tracing_) [[unlikely]]
            print(format, values...);
    }

private:
    struct Thread {
        unsigned process;
        const char* name;
        Task task;
        std::coroutine_handle<> next;
        std::function<bool()> ready = [] { return true; };
        Instant deadline = never;
        Timer timer = Timer::once;
        bool awaits_rest = false;
        bool frozen = false;
    };
    // Some are slow throughout a run, and move mostly when nobody else can.
    struct Actor {
        std::size_t thread;
        std::function<bool()> machine;
        std::size_t odds;
    };

    Suspend suspend(Instant deadline, Timer timer, bool awaits_rest);
    [[nodiscard]] bool may_run(const Thread& thread) const;
    bool step();
    bool try_to_run(Thread& thread);
    bool wake_those_awaiting_rest();
    void print(const char* format, ...) const __attribute__((format(printf, 2, 3)));

    Random& random_;
    const bool tracing_;
    const std::size_t preemption_odds_;
    const std::size_t longest_step_ns_;
    std::array<Process, 2> processes_;
    std::vector<Thread> threads_;
    std::vector<Actor> actors_;
    Thread* running_ = nullptr;
    Thread* preempted_ = nullptr;
    Instant now_{1s};
    Instant last_activity_ = now_;
    std::size_t steps_ = 0;
};

}  // namespace sdp::sim
