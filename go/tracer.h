// Bringing the loader into a static program. A helper process traces this one through its exec, so
// that the process really is that program: /proc/self/exe, its name and its arguments are right.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "go/text.h"

namespace sdp::go {

inline constexpr const char* loader_path = "/lib64/ld-linux-x86-64.so.2";

// Entries of the auxiliary vector that the loader is started with.
inline constexpr unsigned long aux_program_stack = 0x534450'01;  // as the kernel made it
inline constexpr unsigned long aux_tracer = 0x534450'02;         // a child, to be waited for
inline constexpr unsigned long aux_guest_path = 0x534450'03;

// A word that is not 0 while the helper uses this process's memory. It is a futex.
using TracerState = std::atomic<int>;

// The helper shares this process's memory, and runs on a stack within this object. So the parent of
// a vfork must await_tracer() before it uses its own stack again.
class Tracer {
public:
    // At the next exec, the loader starts `guest` in the program's place, with `preload` as the
    // only setting of LD_PRELOAD.
    Tracer(const char* guest, const char* preload, TracerState& state);
    Tracer(const Tracer&) = delete;
    Tracer& operator=(const Tracer&) = delete;
    // There was no exec after all.
    ~Tracer();

    [[nodiscard]] bool attached() const;

private:
    static void run(void* self);

    const char* guest_;
    const char* preload_;
    TracerState& state_;
    long traced_thread_;
    long helper_ = -1;
    // Most of it is for the loader, should it bind a symbol on the way.
    alignas(16) std::array<std::byte, 24 << 10> stack_;  // NOLINT(*-member-init)
};

void await_tracer(TracerState& state);

}  // namespace sdp::go
