// poll and select, over offloaded sockets and kernel descriptors together.
#include <memory>
#include <optional>

#include "preload/epoll_set.h"
#include "preload/on_jump.h"
#include "preload/tracking.h"
#include "preload/waiting.h"
#include "sdp/sleep.h"

namespace sdp::preload {
namespace {

// A look at our own sockets takes a few nanoseconds, and one at the kernel's a few hundred.
constexpr std::uint32_t looks_per_kernel_look = 32;
constexpr std::uint32_t looks_per_clock_reading = 8;

// An array on the stack if it is small. Make and destroy it under a Guard.
template <class T>
class Scratch {
public:
    bool allocate(std::size_t count) {
        if (count > small_.size()) large_.reset(new (std::nothrow) T[count]);
        data_ = count > small_.size() ? large_.get() : small_.data();
        return data_ != nullptr;
    }
    void release() { large_.reset(); }
    [[nodiscard]] T* data() const { return data_; }
    T& operator[](std::size_t index) const { return data_[index]; }

private:
    std::array<T, 512 / sizeof(T)> small_;
    std::unique_ptr<T[]> large_;
    T* data_ = nullptr;
};

class PollCall {
public:
    PollCall() = default;
    PollCall(const PollCall&) = delete;
    PollCall& operator=(const PollCall&) = delete;
    ~PollCall() noexcept(false) {
        const int saved_errno = errno;
        finish();
        errno = saved_errno;
    }

    // All of these need a Guard.

    // Room for a caller that has no array of its own.
    pollfd* make_array(std::size_t count) {
        return array_.allocate(count) ? array_.data() : nullptr;
    }
    // False if the kernel alone can answer, and then it is safe to leave the Guard and ask it.
    bool begin(std::span<pollfd> fds);
    long wait(Timeout& timeout, const sigset_t* mask);
    // Lets go of the connections.
    void end();
    // And of its memory and bell.
    void finish() {
        const Guard guard;
        end();
        sockets_.release();
        kernel_.release();
        array_.release();
        bell_.reset();
    }

private:
    struct Socket {
        Connection* connection = nullptr;
        std::uint32_t index = 0;
        bool held = false;
        bool in_kernel = false;
        bool listed = false;
        bool managed = false;
        Sleeper sleeper;
    };

    [[nodiscard]] std::span<Socket> sockets() const { return {sockets_.data(), count_}; }
    bool look_at(Socket& socket, const os::Bell* bell);
    int look(const os::Bell* bell);
    long ask_kernel(int ready);
    long sleep(Instant until, const sigset_t* mask, os::Bell* bell);
    long collect(int ready);

    std::span<pollfd> fds_;
    Scratch<Socket> sockets_;
    Scratch<pollfd> kernel_;
    Scratch<pollfd> array_;
    std::size_t count_ = 0;
    std::size_t managed_ = 0;
    bool short_of_memory_ = false;
    Duration longest_spin_{};
    std::optional<BorrowedBell> bell_;
    std::optional<OnJump> on_jump_;
};

bool PollCall::begin(std::span<pollfd> fds) {
    fds_ = fds;
    std::size_t tracked = 0;
    for (const pollfd& each : fds) {
        const Entry entry = table::at(each.fd);
        if (EpollSet* set = entry.set()) set->watch_from_outside();
        if (entry.connection() != nullptr) ++tracked;
    }
    short_of_memory_ = !sockets_.allocate(tracked);
    bool any_managed = short_of_memory_;
    for (std::uint32_t index = 0; index < fds.size() && count_ < tracked && !short_of_memory_;
         ++index) {
        const LockedConnection connection{fds[index].fd};
        if (!connection || connection->listening()) continue;
        Socket& socket = sockets_[count_++];
        socket.connection = &*connection;
        socket.index = index;
        socket.managed = false;
        socket.held = connection->managed();
        socket.in_kernel = !socket.held;
        if (socket.held) {
            connection->hold();
            longest_spin_ = std::max<Duration>(
                longest_spin_, std::chrono::microseconds{connection->settings().spin_us});
            any_managed = true;
        } else {
            connection->enter_kernel(KernelCall::read);
        }
    }
    if (!any_managed)
        on_jump_.emplace([](void* self) { static_cast<PollCall*>(self)->finish(); }, this);
    return any_managed;
}

void PollCall::end() {
    for (Socket& socket : sockets()) {
        Connection& connection = *socket.connection;
        const std::lock_guard hold{connection.lock};
        if (std::exchange(socket.listed, false)) connection.remove_watcher(socket.sleeper);
        if (socket.in_kernel) connection.leave_kernel(KernelCall::read);
        if (socket.held) connection.release();
    }
    count_ = 0;
}

// With a bell, it also arms the connection. True if the socket is ready.
bool PollCall::look_at(Socket& socket, const os::Bell* bell) {
    Connection& connection = *socket.connection;
    pollfd& asked = fds_[socket.index];
    const auto wanted = static_cast<std::uint16_t>(asked.events);
    const std::lock_guard hold{connection.lock};
    socket.managed = connection.managed();
    if (!socket.managed) {
        // Being held keeps a new offload from starting, so the kernel's view stays whole.
        kernel_[socket.index] = {.fd = connection.fd(), .events = asked.events, .revents = 0};
        return false;
    }
    if (bell != nullptr) {
        if (!std::exchange(socket.listed, true)) connection.add_watcher(socket.sleeper);
        socket.sleeper.bell = bell->id();
        connection.arm(socket.sleeper, wanted);
    }
    asked.revents = static_cast<short>(connection.readiness(wanted).events);
    const auto by_kernel = static_cast<short>(connection.kernel_events(wanted));
    kernel_[socket.index] = {
        .fd = by_kernel != 0 ? connection.fd() : -1, .events = by_kernel, .revents = 0};
    ++managed_;
    return asked.revents != 0;
}

int PollCall::look(const os::Bell* bell) {
    int ready = 0;
    managed_ = 0;
    for (Socket& socket : sockets()) {
        if (socket.held && look_at(socket, bell)) ++ready;
    }
    return ready;
}

// Takes the kernel's answers for all but the managed sockets, and counts what is ready.
long PollCall::collect(int ready) {
    const Socket* socket = sockets_.data();
    const Socket* const last = socket + count_;
    for (std::uint32_t index = 0; index < fds_.size(); ++index) {
        const bool ours = socket != last && socket->index == index;
        if (ours && (socket++)->managed) continue;
        fds_[index].revents = kernel_[index].revents;
        if (kernel_[index].revents != 0) ++ready;
    }
    return ready;
}

long PollCall::ask_kernel(int ready) {
    if (managed_ == fds_.size()) return ready;
    timespec at_once{};
    const long found = os::sys(SYS_ppoll, kernel_.data(), fds_.size(), &at_once, nullptr, 0);
    return found < 0 && found != -EINTR ? found : collect(ready);
}

long PollCall::sleep(Instant until, const sigset_t* mask, os::Bell* bell) {
    if (bell == nullptr) until = std::min(until, os::now() + BorrowedBell::blind_nap);
    pollfd& ringing = kernel_[fds_.size()];
    ringing = {.fd = bell != nullptr ? bell->fd() : -1, .events = POLLIN, .revents = 0};
    const long found = sleep_in_poll({kernel_.data(), fds_.size() + 1}, until, mask);
    if (found < 0) return found;
    if (ringing.revents != 0) bell->drain([](std::uint32_t) {});
    const long ready = collect(0);
    const std::size_t managed_before = managed_;
    const int ours = look(nullptr);
    return managed_ == managed_before ? ready + ours : ask_kernel(ours);
}

long PollCall::wait(Timeout& timeout, const sigset_t* mask) {
    pthread_testcancel();
    if (short_of_memory_ || !kernel_.allocate(fds_.size() + 1)) return -ENOMEM;
    std::copy(fds_.begin(), fds_.end(), kernel_.data());
    Spin spin;
    for (std::uint32_t looks = 0;; ++looks) {
        long ready = look(nullptr);
        if (looks % looks_per_kernel_look == 0) ready = ask_kernel(static_cast<int>(ready));
        // What became the kernel's since it was last asked has no answer yet.
        if (ready > 0 && looks % looks_per_kernel_look != 0)
            ready = collect(static_cast<int>(ready));
        if (ready != 0) {
            spin.succeeded();
            return ready;
        }
        if (signal_parked(mask)) return -EINTR;
        if (looks % looks_per_clock_reading == 0 && timeout.expired()) return ask_kernel(0);
        if (!spin.go_on(this_thread.poll_spin, longest_spin_, looks_per_clock_reading)) break;
        os::relax();
    }
    if (!bell_) bell_.emplace();
    for (;;) {
        os::Bell* bell = bell_->get();
        long ready = look(bell);
        ready =
            ready > 0 ? ask_kernel(static_cast<int>(ready)) : sleep(timeout.deadline(), mask, bell);
        if (ready != 0) return ready;
        if (signal_parked(mask)) return -EINTR;
        if (timeout.expired()) return 0;
    }
}

bool involves_us(std::span<const pollfd> fds) {
    return table::end() > 0 && fds.data() != nullptr && fds.size() <= INT_MAX &&
           std::ranges::any_of(
               fds, [](const pollfd& each) { return static_cast<bool>(look_up(each.fd)); });
}

template <class Native>
int poll_with(std::span<pollfd> fds, Timeout timeout, const sigset_t* mask, Native native) {
    if (!involves_us(fds)) return native();
    PollCall call;
    std::optional<long> result;
    {
        // Ended inside the Guard, so that a handler which jumps away leaves nothing behind.
        const Guard guard;
        if (call.begin(fds)) {
            result = call.wait(timeout, mask);
            call.finish();
        }
    }
    if (result == -ENOMEM) {
        // The kernel needs none of our memory to answer.
        for (const pollfd& each : fds) pin(each.fd, Reason::no_resources);
        return native();
    }
    return result ? finish_wait(*result, mask) : native();
}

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
        each([](int fd, short) { pin(fd, Reason::no_resources); });
    }

    std::span<pollfd> as_poll(PollCall& call) const {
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

    long wait(PollCall& call, std::span<pollfd> fds, Timeout& timeout, const sigset_t* mask) const {
        for (;;) {
            const long ready = call.wait(timeout, mask);
            if (ready < 0) return ready;
            if (std::ranges::any_of(
                    fds, [](const pollfd& each) { return (each.revents & POLLNVAL) != 0; }))
                return -EBADF;
            if (ready == 0 || std::ranges::any_of(fds, selected_at_all)) return write_back(fds);
            // poll reports a hang-up to anyone, but select only to readers.
            for (pollfd& each : fds) {
                if (each.revents != 0) each.fd = -1;
            }
            call.end();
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

// Old programs pass their descriptor limit with an ordinary fd_set. The kernel reads only as far as
// its table goes, which our own high descriptors have made too far.
int safe_count(int count) {
    const bool overstated = count > FD_SETSIZE && os::OwnFd::reaches(~0U) &&
                            table::end() <= FD_SETSIZE && count >= os::descriptor_limit();
    return overstated ? FD_SETSIZE : count;
}

// `managed` says whether the library did the waiting.
template <class Native>
int select_with(const Selection& selection, Timeout& timeout, const sigset_t* mask, bool& managed,
                Native native) {
    if (!selection.involves_us()) return native();
    PollCall call;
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

// libc's header says that the array is only written, which makes the compiler distrust reading it.
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-warning-option"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"

SDP_EXPORT int poll(pollfd* fds, nfds_t count, int timeout) {
    return poll_with({fds, count}, Timeout::from_milliseconds(timeout), nullptr,
                     [=] { return libc.poll(fds, count, timeout); });
}

SDP_EXPORT int ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
    const auto native = [=] { return libc.ppoll(fds, count, timeout, mask); };
    if (timeout != nullptr && !sdp::os::is_valid(*timeout)) return native();
    return poll_with({fds, count}, Timeout::from(timeout), mask, native);
}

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

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
SDP_EXPORT int __poll_chk(pollfd* fds, nfds_t count, int timeout, size_t capacity) {
    if (count > capacity / sizeof *fds) __chk_fail();
    return poll(fds, count, timeout);
}

SDP_EXPORT int __ppoll_chk(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask,
                           size_t capacity) {
    if (count > capacity / sizeof *fds) __chk_fail();
    return ppoll(fds, count, timeout, mask);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

SDP_ALIAS(__poll, poll);
SDP_ALIAS(__select, select);
