// Listing a folder of /proc whose entries are numbers, without malloc.
#pragma once

#include <dirent.h>

#include <array>

#include "os/small_file.h"

namespace sdp::os {

// Calls `visit` with each number and its name, from the folder's position, until it gives false.
template <std::size_t buffer_size, class Visit>
void each_numbered_entry(long folder, Visit visit) {
    alignas(dirent64) std::array<char, buffer_size> entries{};
    for (long size = 0; (size = sys(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
        for (long at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
            at += entry->d_reclen;
            const std::string_view name = entry->d_name;
            if (const auto number = leading_number(name); number && !visit(*number, name)) return;
        }
    }
}

// Calls `visit` with each of the process's descriptors, and with a folder and a name that lead to
// its link, until it gives false. False if they cannot be listed.
template <std::size_t buffer_size, class Visit>
bool each_descriptor(Visit visit) {
    const OpenedFile folder{"/proc/self/fd"};
    if (!folder) return false;
    each_numbered_entry<buffer_size>(folder.fd(), [&](std::uint64_t number, std::string_view name) {
        const auto fd = static_cast<int>(number);
        return fd == folder.fd() || visit(fd, folder.fd(), name.data());
    });
    return true;
}

}  // namespace sdp::os
