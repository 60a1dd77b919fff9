// Go runs on the stack that it has made for the thread, and our calls on the one that libc has.
#include "go/guest/threads.h"

#include <malloc.h>
#include <pthread.h>

#include "go/guest/entry.h"
#include "go/guest/signals.h"
#include "os/nap.h"
#include "os/syscall.h"

namespace sdp::go {
namespace {

// The deepest call is an exec of the program itself, in the child of a vfork.
constexpr std::size_t thread_stack_size = 128 << 10;

// The process that has started any. The child of a fork has none of them.
constinit std::atomic<long> starter{0};
// Each side writes its own and then reads the other's, so one of them gives way.
constinit std::atomic<int> threads_starting{0};
constinit std::atomic<bool> left_to_go{false};

struct ThreadStart {
    Address stack, goroutine, function;
};

// Go has blocked every signal, and notes the thread's id itself before it lets any in.
void* run_thread(void* pointer) {
    const ThreadStart start = *static_cast<ThreadStart*>(pointer);
    --threads_starting;
    sdp_go_run_thread(&this_thread.stack_top, start.stack, start.function, start.goroutine);
    return nullptr;
}

int create_thread(ThreadStart* start) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, thread_stack_size);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread{};
    const int error = pthread_create(&thread, &attributes, run_thread, start);
    pthread_attr_destroy(&attributes);
    return error;
}

// With its first thread, libc takes the signal that Go has a handler for. Nothing here will have
// libc send it.
int create_first_thread(ThreadStart* start) {
    // Each further arena would take 64 MiB of address space, for a few bytes.
    mallopt(M_ARENA_MAX, 1);
    KernelAction action{};
    os::sys(SYS_rt_sigaction, all_threads_signal, nullptr, &action, sizeof action.mask);
    const int error = create_thread(start);
    os::sys(SYS_rt_sigaction, all_threads_signal, &action, nullptr, sizeof action.mask);
    return error;
}

}  // namespace

void start_thread(Call& call) {
    ++threads_starting;
    if (left_to_go) {
        --threads_starting;
        call.go_on_at = call.function;
        return;
    }
    // The new thread's stack is not in use yet, and outlives this call.
    const auto stack = call.slot<Address>(8);
    auto* start = pointer_to<ThreadStart>(stack) - 1;
    *start = {stack, call.slot<Address>(24), call.slot<Address>(32)};
    const bool first = starter == 0;
    const int error = first ? create_first_thread(start) : create_thread(start);
    if (error == 0 && first) starter = os::sys(SYS_getpid);
    if (error != 0) --threads_starting;
    // Go looks only at the sign.
    call.slot<int>(40) = error == 0 ? 1 : -error;
}

void leave_threads_to_go() {
    left_to_go = true;
    if (starter != os::sys(SYS_getpid)) return;
    while (threads_starting > 0) os::nap(std::chrono::microseconds{20});
}

void end_thread(Call& call) {
    auto* stack_in_use = call.slot<std::uint32_t*>(0);
    this_thread.call = nullptr;
    // Go may free its stack from here on.
    __atomic_store_n(stack_in_use, 0, __ATOMIC_RELEASE);
    sdp_go_end_thread(this_thread.stack_top);
}

}  // namespace sdp::go
