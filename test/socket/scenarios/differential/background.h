// A call that another thread or a child makes, while the run goes on.
#pragma once

#include "test/socket/scenarios/differential/run.h"

namespace differential {

constexpr int interrupting_signal = SIGUSR1;
constexpr int restarting_signal = SIGUSR2;
// Installs the handlers for those two, and for SIGPIPE.
void handle_signals();
// How many of them this thread has handled.
int signals_handled();

class Background {
public:
    enum class Place : std::uint8_t {
        thread,
        child,
        // It first makes the socket its own, so that waiting for that cannot pass for being
        // blocked.
        prepared_child,
    };
    // What finish() gives for a call that never returned.
    static constexpr long jumped = 1'000'000'001;
    static constexpr long cancelled = 1'000'000'002;

    // A thread, or one time in `count` a child.
    static Place some_place(Run& run, std::size_t count, Place child = Place::child) {
        return run.may_pin && run.one_in(count) ? child : Place::thread;
    }

    Background(Run& run, const Side& side, Place place, Call call);
    Background(const Background&) = delete;
    Background& operator=(const Background&) = delete;

    // Fails if the call returns instead.
    void await_blocked();
    // These three are for a thread. The first returns once the handler has run `in_handler`.
    void signal(int number, const std::function<void()>& in_handler = {});
    void jump_out();
    void cancel();
    // The call's result, with errno.
    long finish();

private:
    friend void handle_signals();
    static void on_signal(int number);
    void make_call();

    Run& run_;
    const Side& side_;
    const Place place_;
    const Call call_;
    Report& report_;
    std::function<void()> in_handler_;
    bool jumps_ = false;
    pthread_t thread_{};
    pid_t child_ = -1;
};

// Makes a call that does not block: here, in another thread, or now and then in a child.
long show_somewhere(Run& run, const Side& side, const char* what, const Call& call);

}  // namespace differential
