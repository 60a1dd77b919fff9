// The table: a sparse, sealed memfd, so that a crash leaves nothing behind.
#include "sdp/stats/record_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <span>

#include "os/forever.h"
#include "os/limits.h"
#include "os/lock.h"
#include "os/mapping.h"
#include "os/own_fd.h"
#include "os/seal.h"
#include "os/syscall.h"
#include "sdp/stats/family.h"
#include "sdp/stats/record_table_layout.h"

namespace sdp::record_table {
namespace {

using os::sys;

// Header and Records together fill 64 KiB, the largest page size.
constexpr std::size_t first_usable_bytes = 64 << 10;
constexpr std::uint32_t no_slot = UINT32_MAX;
// A failure such as EMFILE may pass, but must not cost each connection a system call.
constexpr std::uint32_t acquires_between_attempts = 1024;
// A summary looks four times a second. What it misses is still in the totals.
constexpr std::uint32_t max_kept = 8192;

// Whatever steers our own writes is kept here, and not in memory that others can open.
struct Table {
    RecordTableHeader* header = nullptr;  // in the longest view
    std::size_t file_bytes = 0;
    // Each is twice as long as the one before, which stays since Records in it are in use. A
    // mapping of the whole file would count against the program's limits, and fill its core dumps.
    std::array<std::span<std::byte>, 12> views{};
    std::size_t view_count = 0;
    std::uint32_t used = 0;
    std::uint32_t first_free = no_slot;  // a free Record's fd holds the next index
    // Closed Records that a summary should see, linked likewise from the oldest on.
    std::uint32_t first_kept = no_slot, last_kept = no_slot, kept = 0, closings = 0;
    std::uint32_t serial = 0;
    std::uint32_t acquires_before_attempt = 0;

    [[nodiscard]] std::size_t usable_bytes() const { return views[view_count - 1].size(); }
    [[nodiscard]] Record* records() const { return reinterpret_cast<Record*>(header + 1); }
};

struct Process {
    bool known = false;
    bool has_workers = false;
    decltype(RecordTableHeader::program) program{};
    decltype(RecordTableHeader::config_error) config_error{};
    std::array<char, sizeof(sockaddr_un::sun_path) - 1> summary_socket{};
};

constinit os::Lock lock;
constinit Table table;
constinit Process process;
constinit os::Forever<os::OwnFd> memfd;

template <std::size_t size>
void store_text(std::array<char, size>& into, std::string_view text) {
    into.fill('\0');
    text.copy(into.data(), size - 1);
}

void learn_process() {
    if (process.known) return;
    process.known = true;
    store_text(process.program, program_invocation_short_name);
    if (const char* name = secure_getenv(record_table_socket_variable)) {
        store_text(process.summary_socket, name);
    }
}

// Servers overwrite their argv[0] and their environment long before their first connection.
[[gnu::constructor]] void learn_process_at_start() {
    const std::lock_guard hold{lock};
    learn_process();
}

bool may_see_table(long socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (sys(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0) return false;
    return peer.uid == 0 || peer.uid == sys(SYS_geteuid);
}

void send_descriptor(long socket, int fd) {
    char byte = 0;
    iovec data{.iov_base = &byte, .iov_len = 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    sys(SYS_sendmsg, socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void offer_for_summary() {
    const std::string_view name = process.summary_socket.data();
    if (name.empty()) return;
    const long socket = sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (socket < 0) return;
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const std::size_t size =
        offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], name.size());
    if (sys(SYS_connect, socket, &address, size) == 0 && may_see_table(socket)) {
        send_descriptor(socket, memfd->get());
    }
    sys(SYS_close, socket);
}

// Growing even a memfd past RLIMIT_FSIZE raises SIGXFSZ.
std::size_t allowed_bytes() {
    const std::size_t bytes = std::min<std::size_t>(os::soft_limit(RLIMIT_FSIZE),
                                                    record_table_bytes(record_table_capacity));
    return bytes - bytes % sizeof(Record);
}

bool add_view(std::byte* start, std::size_t bytes) {
    if (start == nullptr) return false;
    table.views[table.view_count++] = {start, bytes};
    table.header = reinterpret_cast<RecordTableHeader*>(start);
    return true;
}

bool grow() {
    const std::size_t bytes = std::min(2 * table.usable_bytes(), table.file_bytes);
    return bytes > table.usable_bytes() &&
           add_view(os::map_again(table.views[0].data(), bytes), bytes);
}

// Past those in use if it is not on the table.
std::size_t index_of(const Record* record) {
    for (const std::span<std::byte> view : std::span{table.views}.first(table.view_count)) {
        const std::size_t offset = reinterpret_cast<std::uintptr_t>(record) -
                                   reinterpret_cast<std::uintptr_t>(view.data());
        if (offset < view.size()) return (offset - sizeof(RecordTableHeader)) / sizeof(Record);
    }
    return no_slot;
}

bool map_table() {
    const std::size_t bytes = allowed_bytes();
    if (bytes < record_table_bytes(1)) return false;
    if (!memfd->adopt(sys(SYS_memfd_create, record_table_name, MFD_CLOEXEC | MFD_ALLOW_SEALING))) {
        return false;
    }
    if (sys(SYS_ftruncate, memfd->get(), bytes) < 0) return false;
    table.file_bytes = bytes;
    const std::size_t first = std::min(bytes, first_usable_bytes);
    if (!add_view(os::map_memory(first, MAP_SHARED, memfd->get()), first)) return false;
    // Sealed so that no reader can shrink it under us, or write to it.
    return os::seal_against_others(memfd->get());
}

bool make_table() {
    if (table.acquires_before_attempt > 0) {
        --table.acquires_before_attempt;
        return false;
    }
    if (!map_table()) {
        if (table.header != nullptr) sys(SYS_munmap, table.header, table.usable_bytes());
        memfd->close();
        table = {.acquires_before_attempt = acquires_between_attempts};
        return false;
    }
    learn_process();
    RecordTableHeader& header = *table.header;
    header.version = record_table_version;
    header.pid = static_cast<std::int32_t>(sys(SYS_getpid));
    header.program = process.program;
    header.config_error = process.config_error;
    header.membership = family::join();
    header.has_workers = process.has_workers ? 1 : 0;
    std::atomic_ref{header.magic}.store(record_table_magic, std::memory_order_release);
    offer_for_summary();
    return true;
}

Record* take_slot() {
    if (table.first_free < table.used) {
        Record* record = &table.records()[table.first_free];
        table.first_free = static_cast<std::uint32_t>(record->fd);
        return record;
    }
    if (record_table_bytes(table.used + 1) > table.usable_bytes() && !grow()) return nullptr;
    table.header->high_water = ++table.used;
    return &table.records()[table.used - 1];
}

void free_slot(std::uint32_t index) {
    table.records()[index].fd = static_cast<std::int32_t>(std::exchange(table.first_free, index));
}

void keep_for_summary(std::uint32_t index) {
    Record* records = table.records();
    records[index].closing = ++table.closings;
    std::atomic_ref{table.header->closings}.store(table.closings, std::memory_order_release);
    if (table.kept == 0) table.first_kept = index;
    if (table.kept != 0) records[table.last_kept].fd = static_cast<std::int32_t>(index);
    table.last_kept = index;
    if (table.kept < max_kept) {
        ++table.kept;
    } else if (table.first_kept < table.used) {
        free_slot(std::exchange(table.first_kept, records[table.first_kept].fd));
    }
}

void add_to_totals(const Record& record) {
    const auto count = [](auto& counts, auto key) {
        const auto number = static_cast<std::size_t>(key);
        if (number < counts.size()) ++counts[number];
    };
    ClosedTotals& closed = table.header->closed;
    TriggerTotals& triggers = table.header->triggers;
    closed.offloaded += record.was_offloaded;
    closed.sent += record.sent;
    closed.received += record.received;
    const bool stayed = record.was_offloaded == 0;
    if (!stayed && !was_handed_back(record)) return;
    count(stayed ? closed.by_reason : closed.handed_back, record.reason);
    if (record.trigger != Trigger::none)
        count(stayed ? triggers.stayed : triggers.handed_back, record.trigger);
}

}  // namespace

Record* acquire(int fd) noexcept {
    const std::lock_guard hold{lock};
    if (table.header == nullptr && !make_table()) return nullptr;
    Record* record = take_slot();
    if (record == nullptr) {
        ++table.header->unlisted;
        return nullptr;
    }
    *record = {};
    record->fd = fd;
    table.serial = std::max(table.serial + 1, 1U);
    std::atomic_ref{record->serial}.store(table.serial, std::memory_order_release);
    return record;
}

void release(Record* record) noexcept {
    const std::lock_guard hold{lock};
    const std::size_t index = index_of(record);
    if (index >= table.used || record->serial == 0) return;

    const std::atomic_ref sequence{table.header->sequence};
    sequence.fetch_add(1, std::memory_order_relaxed);
    // On Arm, later stores may pass that of an addition, whatever its order.
    std::atomic_thread_fence(std::memory_order_release);
    add_to_totals(*record);
    record->serial = 0;
    sequence.fetch_add(1, std::memory_order_release);
    const bool keep = record->socket_cookie != 0 || went_unanswered(*record);
    (keep ? keep_for_summary : free_slot)(static_cast<std::uint32_t>(index));
}

void set_error(std::string_view text) noexcept {
    const std::lock_guard hold{lock};
    store_text(process.config_error, text);
    if (table.header != nullptr) table.header->config_error = process.config_error;
}

std::array<char, 256> program() noexcept {
    const std::lock_guard hold{lock};
    learn_process();
    return process.program;
}

bool summarised() noexcept {
    const std::lock_guard hold{lock};
    learn_process();
    return process.summary_socket[0] != '\0';
}

void note_workers() noexcept {
    const std::lock_guard hold{lock};
    process.has_workers = true;
    if (table.header != nullptr) table.header->has_workers = 1;
}

void before_fork() noexcept { lock.lock(); }

void after_fork_in_parent() noexcept { lock.unlock(); }

void after_fork_in_child() noexcept {
    lock.reset();
    // A call that a forking signal handler interrupted may still hold a Record's address.
    for (const std::span<std::byte> view : std::span{table.views}.first(table.view_count)) {
        sys(SYS_munmap, view.data(), view.size());
        sys(SYS_mmap, view.data(), view.size(), PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    table = {};
    process.has_workers = false;
    family::after_fork_in_child();
}

}  // namespace sdp::record_table
