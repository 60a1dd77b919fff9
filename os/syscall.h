// System calls that bypass libc: never interposed, never a cancellation point, and errno is left
// alone.
#pragma once

#include <cerrno>
#include <cstddef>
#include <type_traits>

#include "os/kernel_abi.h"
#include "os/refusal.h"

namespace sdp::os {

// Returns the kernel's own result: a negative errno on failure.
inline long raw_syscall(long number, long a, long b, long c, long d, long e, long f) noexcept {
#if defined(__x86_64__)
    long result = 0;
    register long r10 asm("r10") = d;
    register long r8 asm("r8") = e;
    register long r9 asm("r9") = f;
    asm volatile("syscall"
                 : "=a"(result)
                 : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                 : "rcx", "r11", "memory");
    return result;
#elif defined(__aarch64__)
    register long x8 asm("x8") = number;
    register long x0 asm("x0") = a;
    register long x1 asm("x1") = b;
    register long x2 asm("x2") = c;
    register long x3 asm("x3") = d;
    register long x4 asm("x4") = e;
    register long x5 asm("x5") = f;
    asm volatile("svc 0"
                 : "+r"(x0)
                 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                 : "memory");
    return x0;
#else
#error "libsdp supports x86-64 and AArch64"
#endif
}

template <class T>
long to_register(T value) noexcept {
    if constexpr (std::is_null_pointer_v<T>) {
        return 0;
    } else if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<long>(value);
    } else {
        return static_cast<long>(value);
    }
}

template <class A = long, class B = long, class C = long, class D = long, class E = long,
          class F = long>
long sys(long number, A a = {}, B b = {}, C c = {}, D d = {}, E e = {}, F f = {}) noexcept {
    if (call_is_refused(number, to_register(b))) return -ENOMEM;
    return raw_syscall(number, to_register(a), to_register(b), to_register(c), to_register(d),
                       to_register(e), to_register(f));
}

inline void prefetch_for_writing(const void* address) noexcept {
#if defined(__x86_64__)
    // Compilers turn the builtin into a prefetch for reading, unless told of a newer processor.
    asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
    __builtin_prefetch(address, 1);
#endif
}

// Tells the processor that this is a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb" ::: "memory");
#endif
}

}  // namespace sdp::os
