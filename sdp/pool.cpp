// The pool of connections.
#include "sdp/pool.h"

#include <new>

#include "os/mapping.h"

namespace sdp::pool {
namespace {

constexpr std::uint32_t chunk_size = 1024;

// Growing is locked apart from reuse, which happens under a connection's lock.
constinit os::Lock growth_lock;
constinit os::Lock spare_lock;
constinit std::array<Connection*, 1024> chunks{};
constinit std::atomic<std::uint32_t> count{0};
constinit Connection* spare = nullptr;

template <class Action>
void each(Action action) {
    for (std::uint32_t cookie = 0; Connection* connection = at(cookie); ++cookie)
        action(*connection);
}

}  // namespace

Connection* at(std::uint32_t cookie) noexcept {
    if (cookie >= count.load(std::memory_order_acquire)) return nullptr;
    return &chunks[cookie / chunk_size][cookie % chunk_size];
}

Connection* take() noexcept {
    {
        const std::lock_guard hold{spare_lock};
        if (spare != nullptr) return std::exchange(spare, spare->next_spare);
    }
    const std::lock_guard hold{growth_lock};
    const std::uint32_t cookie = count.load(std::memory_order_relaxed);
    if (cookie == chunks.size() * chunk_size) return nullptr;
    Connection*& chunk = chunks[cookie / chunk_size];
    if (chunk == nullptr) {
        chunk = reinterpret_cast<Connection*>(
            os::map_memory(chunk_size * sizeof(Connection), MAP_PRIVATE | MAP_ANONYMOUS));
        if (chunk == nullptr) return nullptr;
    }
    auto* connection = new (&chunk[cookie % chunk_size]) Connection{cookie};
    count.store(cookie + 1, std::memory_order_release);
    return connection;
}

void give_back(Connection& connection) noexcept {
    const std::lock_guard hold{spare_lock};
    connection.next_spare = std::exchange(spare, &connection);
}

void before_fork() noexcept {
    growth_lock.lock();
    std::size_t newcomers = 0;
    each([&](Connection& connection) {
        connection.lock.lock();
        if (connection.needs_family()) ++newcomers;
    });
    if (newcomers > 0) {
        const auto page = Family::make_page(newcomers);
        each([&](Connection& connection) {
            if (connection.needs_family()) connection.found_family(page);
        });
    }
    spare_lock.lock();
}

void after_fork_in_parent() noexcept {
    spare_lock.unlock();
    each([](Connection& connection) { connection.lock.unlock(); });
    growth_lock.unlock();
}

void after_fork_in_child() noexcept {
    spare_lock.reset();
    growth_lock.reset();
    each([](Connection& connection) {
        connection.lock.reset();
        if (connection.in_use()) connection.after_fork_in_child();
    });
}

}  // namespace sdp::pool
