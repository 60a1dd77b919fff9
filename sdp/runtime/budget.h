// Something of which the library takes only so much, since the program may need the rest.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "fabric/shm/segment.h"
#include "os/limits.h"

namespace sdp::runtime {

class Budget {
public:
    // One unit, until it is destroyed; or none.
    class Share {
    public:
        Share() = default;
        explicit Share(Budget& budget) : budget_{&budget} {}
        Share(Share&& other) noexcept : budget_{std::exchange(other.budget_, nullptr)} {}
        Share& operator=(Share other) noexcept {
            std::swap(budget_, other.budget_);
            return *this;
        }
        ~Share() {
            if (budget_ != nullptr) --budget_->used_;
        }
        explicit operator bool() const { return budget_ != nullptr; }
        // For a forked child, which starts with none used.
        void disown() { budget_ = nullptr; }

    private:
        Budget* budget_ = nullptr;
    };

    // The limit is given each time, because the program may change what it derives from.
    Share take(long limit) {
        if (++used_ <= limit) return Share{*this};
        --used_;
        return {};
    }
    [[nodiscard]] long used() const { return used_; }

private:
    std::atomic<long> used_{0};
};

// docs/architecture.md lists these limits.
class Budgets {
public:
    // Each of these stands for one descriptor, but a meeting's for two.
    Budget::Share take_bell() { return bells_.take(most_bells()); }
    // One that its user could do without.
    Budget::Share take_extra_bell() { return bells_.take(most_bells() / 2); }
    Budget::Share take_pidfd() { return pidfds_.take(part_of_descriptors(128, 2)); }
    Budget::Share take_ringer() { return ringers_.take(most_bells()); }
    Budget::Share take_meeting() { return meetings_.take(part_of_descriptors(128, 2)); }

    Budget::Share take_segment() { return segments_.take(most_segments()); }
    // Negative once the program has lowered its limit.
    [[nodiscard]] long segments_left() const { return most_segments() - segments_.used(); }

private:
    static long part_of_descriptors(long part, long least) {
        return std::clamp(os::descriptor_limit() / part, least, 2048L);
    }
    static long most_bells() { return part_of_descriptors(32, 4); }
    // Each is one mapping, and the kernel allows a process about 65,000.
    static long most_segments() {
        const std::uint64_t fit = os::soft_limit(RLIMIT_AS) / 16 / fabric::shm::segment_size;
        return static_cast<long>(std::min<std::uint64_t>(fit, 30'000));
    }

    Budget bells_, pidfds_, ringers_, meetings_, segments_;
};

}  // namespace sdp::runtime
