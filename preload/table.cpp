// Growing and searching the descriptor table.
#include "preload/table.h"

#include "os/mapping.h"

namespace sdp::preload::table {
namespace {

constinit std::atomic<int> high_water{0};

}  // namespace

bool reserve(int fd) {
    const auto index = static_cast<unsigned>(fd) / chunk_size;
    if (index >= chunks.size()) return false;
    if (chunks[index].load(std::memory_order_acquire) != nullptr) return true;
    constexpr std::size_t bytes = chunk_size * sizeof(Entry);
    auto* fresh =
        reinterpret_cast<std::atomic<Entry>*>(os::map_memory(bytes, MAP_PRIVATE | MAP_ANONYMOUS));
    if (fresh == nullptr) return false;
    std::atomic<Entry>* none = nullptr;
    if (!chunks[index].compare_exchange_strong(none, fresh)) os::sys(SYS_munmap, fresh, bytes);
    return true;
}

void put(int fd, Entry entry) {
    const auto index = static_cast<unsigned>(fd);
    int known = high_water.load(std::memory_order_relaxed);
    while (known <= fd && !high_water.compare_exchange_weak(known, fd + 1)) {
    }
    chunks[index / chunk_size].load(std::memory_order_acquire)[index % chunk_size].store(
        entry, std::memory_order_release);
}

int end() { return high_water.load(); }

int find(Entry entry) {
    for (int fd = 0; fd < end(); ++fd) {
        if (at(fd) == entry) return fd;
    }
    return -1;
}

}  // namespace sdp::preload::table
