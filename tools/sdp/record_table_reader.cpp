// Copies another process's table. That process may be writing it, or may have forged it.
#include "tools/sdp/record_table_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>

namespace sdp::tools {
namespace {

constexpr int max_attempts = 50;

// By pread: touching a mapping's holes would fill them, at the other process's expense.
bool read_exactly(int fd, void* into, std::size_t bytes, std::size_t offset) {
    const ssize_t count = ::pread(fd, into, bytes, static_cast<off_t>(offset));
    // On Arm, a system call does not keep its loads ahead of the next one's.
    std::atomic_thread_fence(std::memory_order_acquire);
    return count == static_cast<ssize_t>(bytes);
}

template <std::size_t size>
std::string text_of(const std::array<char, size>& padded) {
    return {padded.data(), ::strnlen(padded.data(), size)};
}

// Only a memfd has seals, and reading one never blocks.
bool is_memfd(int fd) { return ::fcntl(fd, F_GET_SEALS) >= 0; }

RecordTableCopy copy_of(const RecordTableHeader& header, const std::vector<Record>& slots) {
    RecordTableCopy copy;
    copy.own_pid = header.pid;
    copy.program = text_of(header.program);
    copy.config_error = text_of(header.config_error);
    copy.closed = outcomes_of(header.closed, header.triggers);
    copy.sent = header.closed.sent;
    copy.received = header.closed.received;
    copy.unlisted = header.unlisted;
    copy.closings = header.closings;
    copy.has_workers = header.has_workers != 0;
    for (const Record& record : slots) {
        if (record.serial != 0) {
            copy.records.push_back(record);
            copy.sent += record.sent;
            copy.received += record.received;
        } else if (record.closing != 0 && record.closing <= header.closings) {
            copy.kept.push_back(record);
        }
    }
    if (header.membership.family != 0) {
        copy.worker = {
            header.membership,
            {copy.sent, copy.received, header.closed.offloaded, header.closed.by_reason}};
    }
    return copy;
}

std::uint64_t all_bytes(const RecordTableCopy& copy) {
    BytesByMode both = copy.sent;
    both += copy.received;
    return both.tcp + both.bcopy + both.srcavail + both.sinkavail;
}

}  // namespace

std::optional<RecordTableCopy> read_record_table(int fd) {
    if (!is_memfd(fd)) return std::nullopt;
    RecordTableHeader header{};
    std::vector<Record> slots;
    std::optional<RecordTableCopy> fullest;
    for (int attempt = 0; attempt < max_attempts; ++attempt) {
        // On its own, since one copy reads its bytes in any order.
        std::uint32_t before = 0;
        if (!read_exactly(fd, &before, sizeof before, offsetof(RecordTableHeader, sequence)) ||
            !read_exactly(fd, &header, sizeof header, 0)) {
            return std::nullopt;
        }
        if (header.magic != record_table_magic || header.version != record_table_version)
            return std::nullopt;
        slots.resize(std::min(header.high_water, record_table_capacity));
        std::uint32_t sequence = 0;
        if (!read_exactly(fd, slots.data(), slots.size() * sizeof(Record), sizeof header) ||
            !read_exactly(fd, &sequence, sizeof sequence, offsetof(RecordTableHeader, sequence))) {
            return std::nullopt;
        }
        if (before % 2 != 0) continue;
        RecordTableCopy copy = copy_of(header, slots);
        if (sequence == before) return copy;
        // It lacks the connections that closed meanwhile. A big one would make the totals fall,
        // but is missing from one attempt only.
        if (!fullest || all_bytes(copy) >= all_bytes(*fullest)) fullest = std::move(copy);
    }
    return fullest ? fullest : copy_of(header, slots);
}

std::optional<FamilyCopy> read_family_totals(int fd) {
    if (!is_memfd(fd)) return std::nullopt;
    const auto totals = std::make_unique<FamilyTotals>();
    // One part after the other, in the order that FamilyTotals asks for.
    std::size_t from = 0;
    for (const std::size_t to :
         {offsetof(FamilyTotals, holders), offsetof(FamilyTotals, earlier), sizeof(FamilyTotals)}) {
        if (!read_exactly(fd, reinterpret_cast<std::byte*>(totals.get()) + from, to - from, from) ||
            totals->magic != family_totals_magic) {
            return std::nullopt;
        }
        from = to;
    }
    FamilyCopy copy{totals->founder, text_of(totals->program), totals->common.counts(), {}};
    for (std::size_t index = 0; index < family_cell_count; ++index) {
        if (const std::uint32_t holder = totals->holders[index]; holder != 0)
            copy.cells.push_back({holder, totals->cells[index].counts(), totals->earlier[index]});
    }
    return copy;
}

}  // namespace sdp::tools
