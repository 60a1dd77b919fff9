// The family's totals: a sealed memfd, whose mapping and descriptor children inherit.
#include "sdp/stats/family.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <bit>

#include "os/forever.h"
#include "os/limits.h"
#include "os/mapping.h"
#include "os/own_fd.h"
#include "os/seal.h"
#include "sdp/stats/record_table.h"

namespace sdp::family {
namespace {

using os::sys;

// Workers that started together hold neighbouring cells, so a search leaps.
constexpr std::size_t max_probes = 32, probe_stride = 197;
// A connection that has one of these to itself needs no locked instruction, which costs a small
// message 7 ns. Further connections share the other lanes.
constexpr unsigned reservable_lanes = 3, all_reservable = (1U << reservable_lanes) - 1;

constinit FamilyTotals* totals = nullptr;
constinit std::uint64_t number = 0;
constinit bool is_worker = false;
constinit std::atomic<unsigned> free_lanes{0}, next_lane{0};
constinit os::Forever<os::OwnFd> file;

FamilyTotals* map_totals() {
    constexpr std::size_t bytes = sizeof(FamilyTotals);
    struct stat status {};
    // Growing even a memfd past RLIMIT_FSIZE raises SIGXFSZ.
    if (os::soft_limit(RLIMIT_FSIZE) < bytes ||
        !file->adopt(sys(SYS_memfd_create, family_totals_name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) ||
        sys(SYS_ftruncate, file->get(), bytes) < 0 || sys(SYS_fstat, file->get(), &status) < 0) {
        return nullptr;
    }
    number = status.st_ino;
    std::byte* start = os::map_memory(bytes, MAP_SHARED, file->get());
    if (start == nullptr) return nullptr;
    // So that no worker can shrink it under the others.
    if (os::seal_against_others(file->get())) return reinterpret_cast<FamilyTotals*>(start);
    sys(SYS_munmap, start, bytes);
    return nullptr;
}

// The kernel drops a record lock when its process ends or calls exec, and gives none to a child.
bool lock_cell(std::size_t index) {
    struct flock range {};
    range.l_type = F_WRLCK;
    range.l_whence = SEEK_SET;
    range.l_start = static_cast<off_t>(index);
    range.l_len = 1;
    return sys(SYS_fcntl, file->get(), F_SETLK, &range) == 0;
}

template <class Count>
Count add(Count& sum, Count more) {
    return std::atomic_ref{sum}.fetch_add(more, std::memory_order_relaxed);
}

[[gnu::always_inline]] inline void catch_up(BytesByMode& sum, BytesByMode& added,
                                            const BytesByMode& now, bool alone) {
    const auto one = [&](std::uint64_t BytesByMode::*mode) {
        if (now.*mode <= added.*mode) return;
        const std::uint64_t more = now.*mode - std::exchange(added.*mode, now.*mode);
        if (alone) {
            std::atomic_ref{sum.*mode}.store(sum.*mode + more, std::memory_order_relaxed);
        } else {
            add(sum.*mode, more);
        }
    };
    one(&BytesByMode::tcp);
    one(&BytesByMode::bcopy);
    one(&BytesByMode::srcavail);
    one(&BytesByMode::sinkavail);
}

}  // namespace

void found() noexcept {
    record_table::note_workers();
    if (totals != nullptr) return;
    totals = map_totals();
    if (totals == nullptr) return file->close();
    file->keep_for_children();
    totals->founder = static_cast<std::int32_t>(sys(SYS_getpid));
    totals->program = record_table::program();
    std::atomic_ref{totals->magic}.store(family_totals_magic, std::memory_order_release);
}

void after_fork_in_child() noexcept {
    is_worker = totals != nullptr;
    cell = nullptr;
    free_lanes = 0;
}

Membership join() noexcept {
    if (!is_worker) return {};
    const std::uint32_t ticket = add(totals->last_ticket, 1U) + 1;
    for (std::size_t probe = 0; probe < max_probes && ticket != 0; ++probe) {
        const std::size_t index = (ticket + probe * probe_stride) % family_cell_count;
        if (!lock_cell(index)) continue;
        totals->earlier[index] = totals->cells[index].counts();
        // For the order that FamilyTotals promises.
        std::atomic_ref{totals->holders[index]}.store(ticket, std::memory_order_release);
        std::atomic_thread_fence(std::memory_order_release);
        free_lanes = all_reservable;
        cell = &totals->cells[index];
        return {number, ticket};
    }
    cell = &totals->common;
    return {number, 0};
}

void Contribution::choose_lane() noexcept {
    for (unsigned free = free_lanes; free != 0;) {
        if (!free_lanes.compare_exchange_weak(free, free & (free - 1))) continue;
        reserved_ = free & ~(free - 1);
        lane_ = &cell->lanes[static_cast<std::size_t>(std::countr_zero(free))];
        return;
    }
    lane_ = &cell->lanes[reservable_lanes + next_lane++ % (cell->lanes.size() - reservable_lanes)];
}

void Contribution::add_bytes(const Record& record) noexcept {
    if (lane_ == nullptr) [[unlikely]]
        choose_lane();
    catch_up(lane_->sent, sent_, record.sent, reserved_ != 0);
    catch_up(lane_->received, received_, record.received, reserved_ != 0);
}

void Contribution::close(const Record& record) noexcept {
    add_bytes(record);
    free_lanes |= std::exchange(reserved_, 0);
    const auto reason = static_cast<std::size_t>(record.reason) % cell->by_reason.size();
    add(record.was_offloaded != 0 ? cell->offloaded : cell->by_reason[reason], std::uint64_t{1});
}

}  // namespace sdp::family
