// Every lock is a read lock, so none is ever refused. Its range is the message.
#include "sdp/socket/lease.h"

#include <fcntl.h>

#include "os/nap.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"

namespace sdp {
namespace {

using Range = Lease::Range;

constexpr Range all_seats{0, std::int64_t{1} << 44U};
constexpr Range all_stamps{std::int64_t{1} << 45U, std::int64_t{1} << 32U};
// The start has the cookie and one half of the bell, and the length has the other half.
constexpr Range all_claims{std::int64_t{1} << 60U, std::int64_t{1} << 60U};
constexpr std::uint64_t low_half = 0xFFFF'FFFF;

bool ring_claimant(Range claim) {
    const auto start = static_cast<std::uint64_t>(claim.start - all_claims.start);
    const auto rest = static_cast<std::uint64_t>(claim.length - 1);
    os::Bell::prepare_to_ring();
    return os::Bell::ring(rest << 32U | (start & low_half),
                          static_cast<std::uint32_t>(start >> 32U));
}

struct flock lock_of(int type, Range range) {
    return {static_cast<short>(type), SEEK_SET, range.start, range.length, 0};
}

}  // namespace

void Lease::set(int command, int type, Range range) const {
    const struct flock lock = lock_of(type, range);
    if (!process::filtered()) os::sys(SYS_fcntl, descriptors_->fd(), command, &lock);
}

// F_GETLK finds all but this process's own locks, and F_OFD_GETLK all but the socket's.
std::optional<Range> Lease::find(int command, Range range) const {
    struct flock lock = lock_of(F_WRLCK, range);
    const bool found = !process::filtered() &&
                       os::sys(SYS_fcntl, descriptors_->fd(), command, &lock) == 0 &&
                       lock.l_type != F_UNLCK;
    return found ? std::optional{Range{lock.l_start, lock.l_len}} : std::nullopt;
}

void Lease::take_seat() {
    // Process numbers alone repeat across namespaces. Neighbouring locks would merge.
    const auto mixed = static_cast<std::uint64_t>(os::now().time_since_epoch().count()) +
                       (static_cast<std::uint64_t>(process::id()) << 21U);
    if (seat_ == 0) seat_ = 2 + 2 * static_cast<std::int64_t>(mixed % (all_seats.length / 2 - 2));
    set(seat_is_sockets_ && !process::in_vfork_child() ? F_OFD_SETLK : F_SETLK, F_RDLCK,
        {seat_, 1});
}

void Lease::begin(const Descriptors& descriptors, std::uint32_t cookie) {
    descriptors_ = &descriptors;
    cookie_ = cookie;
}

bool Lease::join(os::Lock& lock, Instant began) {
    if (!must_join() || process::filtered()) return true;
    // A claimant does these two the other way round, so one of us sees the other.
    take_seat();
    bool intact = true;
    Duration nap = std::chrono::microseconds{100};
    while (const std::optional<Range> claim = find(F_GETLK, all_claims)) {
        // It may have finished just before it went.
        if ((!ring_claimant(*claim) || os::now() >= began + take_over_deadline) &&
            find(F_GETLK, all_claims) == claim) {
            set(F_OFD_SETLK, F_UNLCK, *claim);
            intact = false;
            break;
        }
        const Duration length = nap;
        nap = std::min<Duration>(nap * 2, std::chrono::milliseconds{20});
        {
            const os::Unlocked unlocked{lock};
            os::nap(length);
            the_runtime->attend_within_call();
        }
        // Another thread may have closed a duplicate.
        take_seat();
    }
    // Such a child's lock is not its parent's.
    if (!process::in_vfork_child()) present_ = true;
    return intact;
}

void Lease::leave() {
    if (!present_ || claims()) return;
    set(F_SETLK, F_UNLCK, {seat_, 1});
    if (seat_is_sockets_) set(F_OFD_SETLK, F_UNLCK, {seat_, 1});
    present_ = false;
}

void Lease::outlast_closes() {
    if (active() && !std::exchange(seat_is_sockets_, true) && present_) take_seat();
}

void Lease::before_exec() {
    leave();
    seat_is_sockets_ = present_ && seat_is_sockets_;
}

void Lease::forget_earlier_program() const { set(F_SETLK, F_UNLCK, all_seats); }

void Lease::bar() const { set(F_OFD_SETLK, F_RDLCK, {0, 1}); }

void Lease::after_fork_in_child() {
    claim_.reset();
    seat_ = 0;
    present_ = seat_is_sockets_ = false;
}

bool Lease::has_company() const {
    const Range below{0, seat_};
    const Range above{seat_ + 1, all_seats.length - seat_ - 1};
    return find(F_GETLK, below) || find(F_GETLK, above) || find(F_OFD_GETLK, below) ||
           find(F_OFD_GETLK, above);
}

bool Lease::claim() {
    if (!active() || claims()) return true;
    if (must_join()) return false;
    const std::uint64_t bell = the_runtime->bell();
    claim_ = {all_claims.start +
                  static_cast<std::int64_t>(std::uint64_t{cookie_} << 32U | (bell & low_half)),
              1 + static_cast<std::int64_t>(bell >> 32U)};
    set(F_OFD_SETLK, F_RDLCK, *claim_);
    if (find(F_GETLK, all_claims) != claim_ || has_company()) give_up_claim();
    return claims();
}

void Lease::give_up_claim() {
    if (claim_) set(F_OFD_SETLK, F_UNLCK, *claim_);
    claim_.reset();
}

void Lease::hand_on_stamp(std::uint32_t stamp) const {
    set(F_OFD_SETLK, F_RDLCK, {all_stamps.start + stamp, 1});
}

std::optional<std::uint32_t> Lease::stamp() const {
    const std::optional<Range> found = find(F_GETLK, all_stamps);
    return found ? std::optional{static_cast<std::uint32_t>(found->start)} : std::nullopt;
}

}  // namespace sdp
