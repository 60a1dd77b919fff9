// Signal handlers that switch contexts, as a preemptive scheduler of user-level threads does.
#include <sys/mman.h>
#include <ucontext.h>

#include "test/socket/scenario.h"

namespace {

struct Task {
    static constexpr std::size_t stack_size = 256 * kib;
    ucontext_t context{};
    void* stack =
        mmap(nullptr, stack_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const End* end = nullptr;
    bool polls = false;
};

ucontext_t scheduler;
Task* running = nullptr;

void preempt(int /*signal*/) { swapcontext(&running->context, &scheduler); }
void abandon(int /*signal*/) { setcontext(&scheduler); }

void receive_in_task() {
    const End& end = *running->end;
    if (running->polls) await(end.fd, POLLIN);
    char data[10];
    SHOW(end.got(data, recv(end.fd, data, sizeof data, 0)));
}

void resume(Task& task) {
    running = &task;
    CHECK(swapcontext(&scheduler, &task.context) == 0);
}

// Returns once the task has blocked, and a handler has switched away from it.
void start(Task& task, const End& end, bool polls) {
    task.end = &end;
    task.polls = polls;
    getcontext(&task.context);
    task.context.uc_stack = {task.stack, 0, Task::stack_size};
    task.context.uc_link = &scheduler;
    makecontext(&task.context, receive_in_task, 0);
    const Thread timer{[id = gettid(), thread = pthread_self()] {
        await_asleep(id);
        pthread_kill(thread, SIGUSR1);
    }};
    resume(task);
}

// This walks libc's list of the thread's cleanup handlers, which must name no stack that is gone.
[[noreturn]] void exit_thread() { pthread_exit(nullptr); }

// Until its other end is accepted, the calls on `b` can only be the kernel's.
struct Line {
    explicit Line(bool offloaded) {
        if (offloaded) warm(pair());
    }
    Pair pair() {
        if (a.fd < 0) a.fd = accept(listener.fd, nullptr, nullptr);
        return {a, b};
    }

    Listener listener = listen_on();
    End b = make_end(connect_to(listener.address), false);
    End a = make_end(-1, true);
};

// The tasks end in the order in which they began, and so not as nested calls would.
void interleave(bool offloaded, bool polls) {
    Line lines[] = {Line{offloaded}, Line{offloaded}};
    Thread{[&] {
        Task tasks[2];
        for (int i = 0; i < 2; ++i) start(tasks[i], lines[i].b, polls);
        for (int i = 0; i < 2; ++i) {
            const Pair pair = lines[i].pair();
            pair.b.put(10);
            pair.a.take(10);
            pair.a.put(10);
            resume(tasks[i]);
            munmap(tasks[i].stack, Task::stack_size);
        }
        exit_thread();
    }}.join();
    for (Line& line : lines) {
        const Pair pair = line.pair();
        warm(pair);
        settle(pair);
        expect_on_sdp(pair.b);
    }
}

void never_resume(bool offloaded, bool polls) {
    Line line{offloaded};
    Thread{[&] {
        Task task;
        start(task, line.b, polls);
        munmap(task.stack, Task::stack_size);
        exit_thread();
    }}.join();
    const Pair pair = line.pair();
    for (int round = 0; round < 3; ++round) {
        load(pair, backlog);
        settle(pair);
    }
    if (offloaded) expect_on_sdp(pair.b);
    pair.b.put(backlog);
    SHOW(close(pair.b.fd));
    SHOW(pair.a.drain());
    SHOW(pair.a.progress->received);
}

void in_every_wait(void (*handler)(int), void (*run)(bool offloaded, bool polls)) {
    handle(SIGUSR1, handler, SA_RESTART);
    for (const bool offloaded : {true, false}) {
        for (const bool polls : {false, true}) run(offloaded, polls);
    }
}

}  // namespace

SCENARIO(handler_swaps_contexts, "modes") { in_every_wait(preempt, interleave); }
SCENARIO(handler_swaps_away_for_good) { in_every_wait(preempt, never_resume); }
SCENARIO(handler_sets_a_context) { in_every_wait(abandon, never_resume); }
