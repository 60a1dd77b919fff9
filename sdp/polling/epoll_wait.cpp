// Gathering our events and the kernel's, for the wait loop.
#include "sdp/polling/epoll_wait.h"

#include "sdp/events/line_sleep.h"
#include "sdp/events/sleep.h"
#include "sdp/runtime/thread_state.h"

namespace sdp {
namespace {

using Pass = EpollRoster::Pass;

constexpr std::uint32_t scans_per_clock_reading = 4;

struct EpollWaiter {
    EpollRoster& roster;
    const std::span<epoll_event> events;
    Timeout& timeout;
    const sigset_t* const mask;
    long count;  // of the events in the array, or a negative errno

    Found look(Look how) {
        const bool with_kernel = how == Look::thorough || (how == Look::first && count == 0);
        if (count >= 0) gather(how == Look::last ? Pass::last_look : Pass::look, with_kernel);
        if (count != 0) return count > 0 ? Found::all : Found::end;
        // Unlike poll, epoll looks for signals only if it may sleep.
        if (!timeout.immediate() && signal_parked(mask)) count = -EINTR;
        return count != 0 || timeout.ends(how) ? Found::end : Found::nothing;
    }

    bool spin(Spin& spin) const {
        const Duration longest =
            std::chrono::microseconds{roster.spin_us.load(std::memory_order_relaxed)};
        if (!roster.any_hot() || !spin.goes_on(this_thread.polling, longest)) return false;
        spin.pause(scans_per_clock_reading);
        return true;
    }

    void sleep() {
        BorrowedLine line{roster.tokens > 0 ? roster.line.load() : nullptr};
        pollfd device = line ? line.entry() : pollfd{};
        {
            ++roster.sleepers;
            struct Asleep {
                EpollRoster& roster;
                ~Asleep() { end_kernel_wait(roster); }
            } const asleep{roster};
            if (roster.busy()) return;
            count = with_fd([&](int fd) {
                return line ? sleep_in_epoll(fd, events, device, timeout.deadline(), mask)
                            : sleep_in_epoll(fd, events, timeout.deadline(), mask);
            });
        }
        if (device.revents != 0) line.hear(0);
        if (count > 0) count = static_cast<long>(roster.filter(events.first(found())));
    }

    [[nodiscard]] std::size_t found() const { return static_cast<std::size_t>(count); }

    // Another thread may close the descriptor just as it is used, and has then named its successor.
    template <class Call>
    long with_fd(Call call) const {
        for (;;) {
            const int used = roster.fd();
            const long result = call(used);
            if (result >= 0 || result == -EINTR || used == roster.fd()) return result;
        }
    }

    void ask_kernel() {
        for (bool more = true; more && found() < events.size();) {
            const std::span<epoll_event> room = events.subspan(found());
            const long got = with_fd([room](int fd) {
                return os::sys(SYS_epoll_pwait, fd, room.data(), room.size(), 0, nullptr, 0);
            });
            if (got < 0 && count == 0) count = got;
            if (got < 0) return;
            const std::size_t kept = roster.filter(room.first(static_cast<std::size_t>(got)));
            count += static_cast<long>(kept);
            // Tokens must not hide real events. But asking again would repeat level-triggered ones.
            more = kept == 0 && static_cast<std::size_t>(got) == room.size();
        }
    }

    // True if a registration has just gone back to the kernel.
    bool scan(Pass pass) {
        const EpollRoster::Scan scanned = roster.scan(events, found(), pass);
        count = static_cast<long>(scanned.found);
        return scanned.ask_kernel;
    }

    void gather(Pass pass, bool with_kernel) {
        // The two take turns to go first, so that neither starves the other when the array is full.
        if (with_kernel && roster.crowded.load(std::memory_order_relaxed) &&
            roster.waits % 2 == 0) {
            scan(pass);
            if (count > 0) return ask_kernel();
        }
        if (with_kernel) ask_kernel();
        const bool kernel_had_none = count == 0;
        if (count >= 0 && scan(pass) && kernel_had_none) ask_kernel();
    }
};

}  // namespace

bool begin_kernel_wait(EpollRoster& roster) {
    if (roster.tokens.load(std::memory_order_relaxed) > 0) return false;
    ++roster.sleepers;
    // Interests that are still listed would keep the next one from ringing.
    if (roster.tokens == 0 && !roster.busy()) return true;
    --roster.sleepers;
    return false;
}

long wait_for_events(EpollRoster& roster, std::span<epoll_event> events, std::size_t found,
                     Timeout& timeout, const sigset_t* mask) {
    constexpr auto relaxed = std::memory_order_relaxed;
    pthread_testcancel();
    roster.waits.store(roster.waits.load(relaxed) + 1, relaxed);
    EpollWaiter waiter{roster, events, timeout, mask, static_cast<long>(found)};
    wait(waiter);
    roster.crowded.store(waiter.found() == events.size(), relaxed);
    // Nothing announces a hot socket's events, so nobody may be left waiting while there is one.
    // Nor does anything announce mail whose ring this thread has taken since its last scan.
    if (roster.nested || (roster.sleepers > 0 && roster.busy())) roster.keep_readable();
    return waiter.count;
}

}  // namespace sdp
