// Translating actions, and showing the handler a thread that is within Go's own function.
#include "go/guest/signals.h"

#include <ucontext.h>

#include <csignal>
#include <utility>

#include "go/guest/redirection.h"
#include "os/syscall.h"

namespace sdp::go {
namespace {

constexpr Address has_restorer = 0x04000000;
constexpr std::uint64_t signals_of_libc = std::uint64_t{3} << 31;

// Go has one handler for all signals.
constinit std::atomic<Address> handler_of_go{0};
constinit std::atomic<bool> handlers_restored{false};

bool is_fault(int number, const siginfo_t* info) {
    const bool of_that_kind = number == SIGSEGV || number == SIGBUS || number == SIGFPE ||
                              number == SIGILL || number == SIGTRAP;
    return of_that_kind && (info == nullptr || info->si_code > 0);
}

bool on_thread_of_go() {
    Address goroutine = 0;
    asm volatile("mov %%fs:-8, %0" : "=r"(goroutine));
    return goroutine != 0;
}

// Go cannot unwind from our code, so profiles and dumps would lose the goroutine's stack. It never
// pre-empts within an assembly function, and so changes the context only for a fault.
void relay(int number, siginfo_t* info, void* context) {
    // libc lets no thread block it, not even the library's.
    if (number == all_threads_signal && !on_thread_of_go()) return;
    const auto handler = pointer_to<void(int, siginfo_t*, void*)>(handler_of_go);
    const Call* call = this_thread.call.load(std::memory_order_relaxed);
    if (call == nullptr || context == nullptr || is_fault(number, info))
        return handler(number, info, context);
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const greg_t instruction = std::exchange(registers[REG_RIP], call->function);
    const greg_t stack = std::exchange(registers[REG_RSP], call->stack);
    const greg_t frame = std::exchange(registers[REG_RBP], call->frame_pointer);
    handler(number, info, context);
    registers[REG_RIP] = instruction;
    registers[REG_RSP] = stack;
    registers[REG_RBP] = frame;
}

Address relay_address() { return reinterpret_cast<Address>(relay); }

long exchange_in_kernel(long number, const KernelAction* action, KernelAction* before) {
    return os::sys(SYS_rt_sigaction, number, action, before, sizeof action->mask);
}

long exchange_in_library(long number, const KernelAction* action, KernelAction* before) {
    struct sigaction wanted {};
    struct sigaction found {};
    if (action != nullptr) {
        wanted.sa_handler = pointer_to<void(int)>(action->handler);
        wanted.sa_flags = static_cast<int>(action->flags & ~has_restorer);
        std::memcpy(&wanted.sa_mask, &action->mask, sizeof action->mask);
    }
    const int saved = errno;
    const int result =
        ::sigaction(static_cast<int>(number), action != nullptr ? &wanted : nullptr, &found);
    const int error = std::exchange(errno, saved);
    if (result != 0) return -error;
    if (before != nullptr) {
        *before = {reinterpret_cast<Address>(found.sa_handler),
                   static_cast<unsigned>(found.sa_flags),
                   reinterpret_cast<Address>(found.sa_restorer), 0};
        std::memcpy(&before->mask, &found.sa_mask, sizeof before->mask);
    }
    return 0;
}

template <class Exchange>
long with_relay(const Call& call, Exchange exchange) {
    const auto* action = call.slot<const KernelAction*>(8);
    auto* before = call.slot<KernelAction*>(16);
    KernelAction changed = action != nullptr ? *action : KernelAction{};
    if (is_go_code(changed.handler))
        handler_of_go = std::exchange(changed.handler, relay_address());
    const long result = exchange(action != nullptr ? &changed : nullptr, before);
    if (result == 0 && before != nullptr && before->handler == relay_address())
        before->handler = handler_of_go;
    return result;
}

}  // namespace

void exchange_action(Call& call) {
    const long number = call.slot<long>(0);
    const auto exchange = [number](const KernelAction* action, KernelAction* before) {
        const long result = exchange_in_library(number, action, before);
        // libc refuses its own two signals.
        return result == -EINVAL ? exchange_in_kernel(number, action, before) : result;
    };
    call.slot<int>(32) = static_cast<int>(
        this_thread.in_vfork_child || handlers_restored
            ? exchange_in_kernel(number, call.slot<KernelAction*>(8), call.slot<KernelAction*>(16))
            : with_relay(call, exchange));
}

void exchange_action_by_libc(Call& call) {
    const auto exchange = [&call](KernelAction* action, KernelAction* before) {
        if (action != nullptr) action->mask &= ~signals_of_libc;
        return exchange_in_library(call.slot<long>(0), action, before);
    };
    call.slot<int>(24) = static_cast<int>(-with_relay(call, exchange));
}

void restore_handlers() {
    handlers_restored = true;
    for (int number = 1; number < NSIG; ++number) {
        KernelAction action{};
        if (exchange_in_library(number, nullptr, &action) < 0)
            exchange_in_kernel(number, nullptr, &action);
        if (action.handler != relay_address()) continue;
        action.handler = handler_of_go;
        exchange_in_kernel(number, &action, nullptr);
    }
}

}  // namespace sdp::go
