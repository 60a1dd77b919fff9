// A histogram of durations, of fixed size and cheap enough for the measuring loop.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace sdp::perf {

// Each power of two is cut into 64 equal buckets, so a percentile is off by less than 1%.
class Histogram {
public:
    void add(std::uint64_t ns) {
        const unsigned width = std::bit_width(ns | steps);
        const unsigned shift = width - step_bits - 1;
        ++buckets_[shift * steps + (ns >> shift)];
        ++count_;
        sum_ns_ += ns;
        sum_of_squares_ += static_cast<double>(ns) * static_cast<double>(ns);
        min_ns_ = std::min(min_ns_, ns);
        max_ns_ = std::max(max_ns_, ns);
    }

    void merge(const Histogram& other) {
        for (std::size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
        count_ += other.count_;
        sum_ns_ += other.sum_ns_;
        sum_of_squares_ += other.sum_of_squares_;
        min_ns_ = std::min(min_ns_, other.min_ns_);
        max_ns_ = std::max(max_ns_, other.max_ns_);
    }

    std::uint64_t count() const { return count_; }
    double mean_ns() const { return static_cast<double>(sum_ns_) / static_cast<double>(count_); }
    double stddev_ns() const {
        const double mean_square = sum_of_squares_ / static_cast<double>(count_);
        return std::sqrt(std::max(mean_square - mean_ns() * mean_ns(), 0.0));
    }
    double min_ns() const { return static_cast<double>(min_ns_); }
    double max_ns() const { return static_cast<double>(max_ns_); }

    double percentile_ns(double percent) const {
        if (count_ == 0) return 0;
        const double rank = std::ceil(percent / 100 * static_cast<double>(count_));
        std::uint64_t seen = 0;
        for (std::size_t i = 0; i < buckets_.size(); ++i) {
            seen += buckets_[i];
            if (static_cast<double>(seen) >= rank)
                return std::clamp(middle_of(i), min_ns(), max_ns());
        }
        return max_ns();
    }

private:
    static constexpr unsigned step_bits = 6;
    static constexpr std::uint64_t steps = 1U << step_bits;

    static double middle_of(std::size_t bucket) {
        const std::size_t shift = std::max<std::size_t>(bucket / steps, 1) - 1;
        const std::uint64_t least = (bucket - shift * steps) << shift;
        const std::uint64_t half_width = (std::uint64_t{1} << shift) / 2;
        return static_cast<double>(least + half_width);
    }

    std::array<std::uint64_t, (64 - step_bits + 1) * steps> buckets_{};
    std::uint64_t count_ = 0, sum_ns_ = 0, min_ns_ = UINT64_MAX, max_ns_ = 0;
    double sum_of_squares_ = 0;
};

}  // namespace sdp::perf
