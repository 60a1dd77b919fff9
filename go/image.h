// A program's segments, in its file or in this process, read with every bound checked.
#pragma once

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "go/text.h"

namespace sdp::go {

using Address = std::uint64_t;

inline constexpr Address page_size = 4096;
constexpr Address page_start(Address address) { return address & ~(page_size - 1); }
constexpr Address page_end(Address address) { return page_start(address + page_size - 1); }

template <class T = void>
T* pointer_to(Address address) {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Zero where the bytes end.
template <class T>
T read_at(std::string_view bytes, std::size_t offset) {
    T value{};
    if (offset <= bytes.size() && sizeof value <= bytes.size() - offset)
        std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
}

// For mmap and mprotect.
int protection_of(const Elf64_Phdr& segment);

struct Image {
    std::span<const Elf64_Phdr> segments;
    Address entry = 0;
    Address bias = 0;       // how far it lies from the addresses in its headers
    std::string_view file;  // empty for one that is loaded

    // The first of that type, or null.
    [[nodiscard]] const Elf64_Phdr* find(std::uint32_t type) const;
    [[nodiscard]] const Elf64_Phdr* segment_at(Address address) const;
    // From there to the end of what the file gives that segment. Empty for an address in none.
    [[nodiscard]] std::string_view from(Address address) const;
};

// A private mapping of an x86-64 ELF file. For any other file, the image has no segments.
class ImageFile {
public:
    explicit ImageFile(const char* path);
    ImageFile(const ImageFile&) = delete;
    ImageFile& operator=(const ImageFile&) = delete;
    ~ImageFile();

    [[nodiscard]] const Image& image() const { return image_; }
    // Fills in the pointers that some linkers leave to the loader. False if there were none.
    bool relocate();
    // Whether the system lets a process change its own copy of this file's code.
    [[nodiscard]] bool may_change_code() const;

private:
    Image image_;
};

}  // namespace sdp::go
