// An owned range of mapped memory.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

#include "os/syscall.h"

namespace sdp::os {

// Readable and writable; null on failure.
inline std::byte* map_memory(std::size_t size, int flags, int fd = -1) noexcept {
    const long address = sys(SYS_mmap, nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel returns the address as a number
    return address < 0 && address > -4096 ? nullptr : reinterpret_cast<std::byte*>(address);
}

class Mapping {
public:
    Mapping() = default;
    Mapping(std::size_t size, int flags, int fd = -1) noexcept
        : data_{map_memory(size, flags, fd)}, size_{size} {}
    Mapping(Mapping&& other) noexcept
        : data_{std::exchange(other.data_, nullptr)}, size_{other.size_} {}
    Mapping& operator=(Mapping other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~Mapping() {
        if (data_ != nullptr && size_ != 0) sys(SYS_munmap, data_, size_);
    }
    // The same memory, which `owner` alone unmaps.
    static Mapping view(const Mapping& owner) noexcept {
        Mapping mapping;
        mapping.data_ = owner.data_;
        return mapping;
    }

    [[nodiscard]] std::byte* data() const noexcept { return data_; }
    explicit operator bool() const noexcept { return data_ != nullptr; }

private:
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace sdp::os
