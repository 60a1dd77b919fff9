// select and pselect, in terms of poll.
#include "os/limits.h"
#include "os/numbered_entries.h"
#include "preload/polled.h"

namespace sdp::preload {
namespace {

// The three sets of a select call, which may be longer than an fd_set.
class Selection {
public:
    Selection(int count, fd_set* read, fd_set* write, fd_set* except)
        : count_{count}, sets_{read, write, except} {}

    [[nodiscard]] bool involves_us() const {
        bool found = false;
        if (table::end() > 0) each([&](int fd, short) { found = found || look_up(fd); });
        return found;
    }

    void leave_to_kernel() const {
        pin_each(Reason::no_resources, start_of_wait(),
                 [this](auto action) { each([&](int fd, short) { action(fd); }); });
    }

    std::span<pollfd> as_poll(Polled& call) const {
        std::size_t count = 0;
        each([&](int, short) { ++count; });
        pollfd* fds = call.make_array(count);
        if (fds == nullptr) return {};
        count = 0;
        each([&](int fd, short events) {
            fds[count++] = {.fd = fd, .events = events, .revents = 0};
        });
        return {fds, count};
    }

    long wait(Polled& call, std::span<pollfd> fds, Timeout& timeout, const sigset_t* mask) const {
        for (;;) {
            const long ready = call.wait(timeout, mask);
            // Unlike select, poll takes no more descriptors than their limit.
            if (ready < 0) return ready == -EINVAL ? -ENOMEM : ready;
            if (std::ranges::any_of(
                    fds, [](const pollfd& each) { return (each.revents & POLLNVAL) != 0; }))
                return -EBADF;
            if (ready == 0 || std::ranges::any_of(fds, selected_at_all)) return write_back(fds);
            // poll reports a hang-up to anyone, but select only to readers.
            for (pollfd& each : fds) {
                if (each.revents != 0) each.fd = -1;
            }
            call.begin(fds);
        }
    }

private:
    static constexpr int word_bits = NFDBITS;
    static constexpr std::array<short, 3> asks{POLLIN, POLLOUT, POLLPRI};
    static constexpr std::array<short, 3> answers{POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
                                                  POLLPRI};

    static bool selected(const pollfd& each, std::size_t set) {
        return (each.events & asks[set]) != 0 && (each.revents & answers[set]) != 0;
    }
    static bool selected_at_all(const pollfd& each) {
        return selected(each, 0) || selected(each, 1) || selected(each, 2);
    }
    [[nodiscard]] unsigned long* words(std::size_t set) const {
        return reinterpret_cast<unsigned long*>(sets_[set]);
    }
    [[nodiscard]] unsigned long word(std::size_t set, int index) const {
        return sets_[set] != nullptr ? words(set)[index] : 0;
    }

    template <class Visit>
    void each(Visit visit) const {
        for (int index = 0; index * word_bits < count_; ++index) {
            for (unsigned long any = word(0, index) | word(1, index) | word(2, index); any != 0;
                 any &= any - 1) {
                const int bit = std::countr_zero(any);
                int events = 0;
                for (std::size_t set = 0; set < sets_.size(); ++set) {
                    if ((word(set, index) >> bit & 1U) != 0) events |= asks[set];
                }
                if (index * word_bits + bit < count_)
                    visit(index * word_bits + bit, static_cast<short>(events));
            }
        }
    }

    [[nodiscard]] long write_back(std::span<const pollfd> fds) const {
        long total = 0;
        for (std::size_t set = 0; set < sets_.size(); ++set) {
            if (sets_[set] == nullptr) continue;
            std::fill_n(words(set), (count_ + word_bits - 1) / word_bits, 0);
            for (const pollfd& each : fds) {
                if (!selected(each, set)) continue;
                words(set)[each.fd / word_bits] |= 1UL << (each.fd % word_bits);
                ++total;
            }
        }
        return total;
    }

    int count_;
    std::array<fd_set*, 3> sets_;
};

// How far the kernel's table of descriptors would reach without ours. It never shrinks.
constinit std::atomic<int> table_extent{FD_SETSIZE};

void extend_table(std::uint64_t fd) {
    const auto reach = static_cast<int>(std::min<std::uint64_t>(std::bit_ceil(fd + 1), INT_MAX));
    for (int known = table_extent;
         known < reach && !table_extent.compare_exchange_weak(known, reach);) {
    }
}

// False if it cannot be found out.
[[gnu::noinline]] bool measure_table(int count) {
    const Guard guard;
    // Most programs pass one more than their highest descriptor.
    if (os::sys(SYS_fcntl, count - 1, F_GETFD) >= 0 && !os::OwnFd::is_ours(count - 1))
        extend_table(static_cast<unsigned>(count - 1));
    if (count <= table_extent) return true;
    const os::OpenedFile folder{"/proc/thread-self/fd"};
    if (!folder) return false;
    // A descriptor's entry is at its number, behind "." and "..".
    os::sys(SYS_lseek, folder.fd(), table_extent + 2L, SEEK_SET);
    os::each_numbered_entry<512>(folder.fd(), [](std::uint64_t fd, std::string_view /*name*/) {
        if (!os::OwnFd::is_ours(static_cast<int>(fd))) extend_table(fd);
        return true;
    });
    return true;
}

// Old programs pass too large a count with an ordinary fd_set. The kernel reads only as far as its
// table goes, which our own high descriptors have made too far.
int safe_count(int count) {
    if (count <= table_extent || !os::OwnFd::reaches(~0U) || this_thread.inside) return count;
    const bool known =
        (!process::filtered() && measure_table(count)) || count >= os::known_descriptor_limit();
    if (table::end() > 0) extend_table(static_cast<unsigned>(table::end() - 1));
    return known ? std::min(count, table_extent.load()) : count;
}

// `managed` says whether the library did the waiting.
template <class Native>
int select_with(const Selection& selection, Timeout& timeout, const sigset_t* mask, bool& managed,
                Native native) {
    if (!selection.involves_us()) return native();
    Polled call;
    long result = -ENOMEM;
    {
        const Guard guard;
        const std::span<pollfd> fds = selection.as_poll(call);
        managed = fds.empty() || call.begin(fds);
        if (managed && !fds.empty()) {
            result = selection.wait(call, fds, timeout, mask);
            call.finish();
        }
    }
    if (managed && result == -ENOMEM) {
        selection.leave_to_kernel();
        managed = false;
    }
    return managed ? finish_wait(result, mask) : native();
}

}  // namespace
}  // namespace sdp::preload

using namespace sdp::preload;  // NOLINT(google-build-using-namespace)
using sdp::Timeout;

SDP_EXPORT int select(int count, fd_set* read, fd_set* write, fd_set* except, timeval* time) {
    count = safe_count(count);
    const auto native = [=] { return libc.select(count, read, write, except, time); };
    if (time != nullptr && (time->tv_sec < 0 || time->tv_usec < 0)) return native();
    constexpr long million = 1'000'000;
    timespec limit{};
    if (time != nullptr)
        limit = {.tv_sec = std::min<long>(time->tv_sec, INT_MAX) + time->tv_usec / million,
                 .tv_nsec = time->tv_usec % million * 1000};
    Timeout timeout = Timeout::from(time != nullptr ? &limit : nullptr);
    bool managed = false;
    const int result = select_with({count, read, write, except}, timeout, nullptr, managed, native);
    if (managed && time != nullptr) {
        limit = sdp::os::to_timespec(timeout.left());
        *time = {.tv_sec = limit.tv_sec, .tv_usec = limit.tv_nsec / 1000};
    }
    return result;
}

SDP_EXPORT int pselect(int count, fd_set* read, fd_set* write, fd_set* except, const timespec* time,
                       const sigset_t* mask) {
    count = safe_count(count);
    const auto native = [=] { return libc.pselect(count, read, write, except, time, mask); };
    if (time != nullptr && !sdp::os::is_valid(*time)) return native();
    Timeout timeout = Timeout::from(time);
    bool managed = false;
    return select_with({count, read, write, except}, timeout, mask, managed, native);
}

SDP_ALIAS(__select, select);
