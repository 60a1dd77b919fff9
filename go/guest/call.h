// One call from Go to a function that we have replaced, and what each thread keeps.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "go/image.h"
#include "go/tracer.h"
#include "preload/notices.h"

namespace sdp::go {

// The entry pushes these, and takes ax, bx and cx back.
struct Call {
    long ax, bx, cx, di, si, r8, r9;
    Address frame_pointer, goroutine;
    Address stack;     // where Go's return address lies
    Address function;  // the one that was replaced
    // From a signal handler, which may have interrupted the library; or from no thread of Go's.
    long in_handler;
    // Unless this is 0, the entry does not return, but goes on there, within the function.
    Address go_on_at;
    Address padding;  // which keeps the stack aligned

    // Go's assembly functions take their arguments on the stack, and leave their results there.
    template <class T>
    [[nodiscard]] T& slot(std::size_t offset) const {
        return *pointer_to<T>(stack + sizeof(Address) + offset);
    }
};

struct Thread {
    // Where calls run. If this is null, they run on the stack that Go keeps for such work.
    void* stack_top;
    std::atomic<Call*> call;  // the one that is running
    // A handler has changed the thread's privileges during that call.
    std::atomic<bool> changed_unseen;
    // These are the child's, while it borrows the thread.
    bool in_vfork_child;
    int first_copied_descriptor;
    TracerState tracer;
    // Go keeps a word just below the thread pointer. In a static program, this is that word; so it
    // is last, and the guest has no other thread-local variable.
    void* goroutine;
};

extern constinit thread_local Thread this_thread asm("sdp_go_thread")
    __attribute__((tls_model("initial-exec")));

using Arguments = std::array<long, 6>;

// Both give the kernel's kind of result, and leave errno alone.
long in_kernel(long number, const Arguments& arguments);
long in_library(long number, const Arguments& arguments);

inline long notify(preload::Notice notice, long argument = 0) {
    return in_library(preload::notice_number, {static_cast<long>(notice), argument});
}

constexpr bool is_error(long result) { return result < 0 && result >= -4095; }

}  // namespace sdp::go
