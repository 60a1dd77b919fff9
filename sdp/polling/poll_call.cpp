// Looking at our sockets and the kernel's descriptors, for the wait loop.
#include "sdp/polling/poll_call.h"

#include "os/side_stack.h"
#include "sdp/events/line_sleep.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"
#include "sdp/socket/hand_back.h"
#include "sdp/socket/readiness.h"

namespace sdp {

bool PollCall::begin(std::span<pollfd> fds, std::size_t sockets) {
    fds_ = fds;
    any_held_ = false;
    line_ = nullptr;
    return sockets_.allocate(sockets);
}

void PollCall::add(std::uint32_t index, Connection& connection) {
    if (connection.role == Role::listener) return;
    Socket& socket = sockets_[count_++];
    socket.connection = &connection;
    socket.index = index;
    socket.managed = false;
    if (!connection.managed()) {
        socket.hold.emplace<KernelCall>(connection, fabric::readers);
        return;
    }
    socket.hold.emplace<Held>(connection, true);
    longest_spin_ =
        std::max<Duration>(longest_spin_, std::chrono::microseconds{connection.settings().spin_us});
    any_held_ = true;
    if (line_ == nullptr) line_ = line_of(connection);
}

void PollCall::end() {
    for (Socket& socket : sockets()) {
        const std::lock_guard hold{*socket.connection};
        if (std::exchange(socket.listed, false)) {
            socket.connection->watchers.disarm(socket.sleeper);
            socket.connection->watchers.remove(socket.sleeper);
        }
        socket.hold.emplace<std::monostate>();
    }
    count_ = 0;
}

void PollCall::finish() {
    end();
    sockets_.release();
    kernel_.release();
    bell_ = nullptr;
    borrowed_.reset();
}

// True if the socket is ready.
bool PollCall::look_at(Socket& socket, bool arming) {
    Connection& connection = *socket.connection;
    pollfd& asked = fds_[socket.index];
    const auto wanted = static_cast<std::uint16_t>(asked.events);
    const std::lock_guard hold{connection};
    socket.managed = connection.managed();
    if (!socket.managed) {
        // Being held keeps a new offload from starting, so the kernel's view stays whole.
        kernel_[socket.index] = {.fd = connection.fd(), .events = asked.events, .revents = 0};
        return false;
    }
    if (arming && on_channel_) {
        fabric::Channel& channel = *connection.offload->path->channel;
        on_channel_->value = channel.futex(on_channel_->side).load();
        on_channel_->changes = connection.watchers.changes();
        channel.arm(on_channel_->side, 0);
    } else if (arming) {
        if (!std::exchange(socket.listed, true)) connection.watchers.add(socket.sleeper);
        socket.sleeper.bell = bell_ != nullptr ? bell_->id() : the_runtime->bell();
        socket.sleeper.batch = batch_;
        socket.sleeper.futex = bell_ != nullptr ? nullptr : &wake_ups_;
        arm(connection, socket.sleeper, wanted);
    }
    const auto look = [&] {
        asked.revents = static_cast<short>(readiness_of(connection, wanted).events);
    };
    // This call's own frames leave a small stack no room for a step onto SDP or back.
    connection.offload->stream.steady() ? look() : os::on_side_stack(look);
    const auto by_kernel = static_cast<short>(kernel_events_of(connection, wanted));
    kernel_[socket.index] = {
        .fd = by_kernel != 0 ? connection.fd() : -1, .events = by_kernel, .revents = 0};
    ++managed_;
    return asked.revents != 0;
}

long PollCall::look_at_ours(bool arming) {
    long ready = 0;
    managed_ = 0;
    for (Socket& socket : sockets()) {
        if (std::holds_alternative<Held>(socket.hold) && look_at(socket, arming)) ++ready;
    }
    return ready;
}

// Takes the kernel's answers for all but the managed sockets, and counts what is ready.
long PollCall::collect(long ready) {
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

long PollCall::ask_kernel(long ready) {
    if (managed_ == fds_.size()) return ready;
    timespec at_once{};
    const long found = os::sys(SYS_ppoll, kernel_.data(), fds_.size(), &at_once, nullptr, 0);
    return found < 0 && found != -EINTR ? found : collect(ready);
}

Found PollCall::look(Look how) {
    if (result_ < 0) return Found::end;
    if (how == Look::last) {
        on_channel_.reset();
        if (const fabric::Side side = lone_side()) on_channel_.emplace(OnChannel{side});
        if (!on_channel_ && !borrowed_) bell_ = borrowed_.emplace().get();
        wake_ups_ = 0;
        batch_ = bell_ != nullptr ? bell_->new_batch() : 0;
    }
    const std::size_t managed_before = managed_;
    const long ours = look_at_ours(how == Look::last);
    if (how == Look::woken && managed_ == managed_before && !on_channel_) {
        result_ += ours;
    } else if (how == Look::quick) {
        // What became the kernel's since it was last asked has no answer yet.
        result_ = ours > 0 ? collect(ours) : 0;
    } else {
        result_ = how == Look::last && ours == 0 ? 0 : ask_kernel(ours);
    }
    if (result_ != 0) return result_ > 0 ? Found::all : Found::end;
    if (signal_parked(mask_)) result_ = -EINTR;
    return result_ != 0 || timeout_->ends(how) ? Found::end : Found::nothing;
}

bool PollCall::spin(Spin& spin) const {
    constexpr std::uint32_t looks_per_clock_reading = 8;
    if (!spin.goes_on(this_thread.polling, longest_spin_)) return false;
    spin.pause(looks_per_clock_reading);
    return true;
}

// The one side of one socket that the call waits for, if the kernel has no part in that.
fabric::Side PollCall::lone_side() const {
    if (fds_.size() != 1 || managed_ != 1 || kernel_[0].fd >= 0 || mask_ != nullptr ||
        line_ != nullptr)
        return fabric::nobody;
    const bool for_room = (fds_[0].events & (POLLOUT | POLLWRNORM)) != 0;
    const bool for_bytes = (fds_[0].events & (POLLIN | POLLRDNORM)) != 0;
    return !for_room ? fabric::readers : for_bytes ? fabric::nobody : fabric::writers;
}

long PollCall::sleep_on_channel() {
    Connection& connection = *sockets_[0].connection;
    const std::lock_guard hold{connection};
    // Until this sleeper is counted, other threads only note what they change.
    if (lone_side() == fabric::nobody || connection.watchers.changes() != on_channel_->changes)
        return 0;
    const Watchers::OnFutex asleep{connection.watchers, on_channel_->side};
    std::atomic<std::uint32_t>& word = connection.offload->path->channel->futex(on_channel_->side);
    // Without a time-out, the kernel would go on after a handler that has SA_RESTART.
    const Instant until = std::min(timeout_->deadline(), os::now() + std::chrono::hours{24});
    const os::Unlocked unlocked{connection.mutex};
    return sleep_on_futex(word, on_channel_->value, until) == -EINTR && !signal_parked() ? -EINTR
                                                                                         : 0;
}

// The kernel takes no more entries than the descriptor limit, so an unused one is best.
pollfd& PollCall::spare_entry(std::size_t& count) {
    const std::span entries{kernel_.data(), count};
    const auto unused =
        std::ranges::find_if(entries, [](const pollfd& each) { return each.fd < 0; });
    return unused != entries.end() ? *unused : kernel_[count++];
}

long PollCall::sleep_on_bell() {
    constexpr pollfd unused{.fd = -1, .events = 0, .revents = 0};
    std::size_t count = fds_.size();
    pollfd& ringing = spare_entry(count);
    ringing = {.fd = bell_->fd(), .events = POLLIN, .revents = 0};
    BorrowedLine line{line_};
    pollfd* device = line ? &spare_entry(count) : nullptr;
    if (line) *device = line.entry();
    const long result = sleep_in_poll({kernel_.data(), count}, timeout_->deadline(), mask_);
    if (std::exchange(ringing, unused).revents != 0) bell_->clear();
    if (line && std::exchange(*device, unused).revents != 0) line.hear(bell_->id());
    if (result != -EINVAL || count == fds_.size()) return result;
    if (std::exchange(line_, nullptr) == nullptr) bell_ = nullptr;
    return 0;
}

long PollCall::sleep_without_bell() {
    Instant until = timeout_->deadline();
    const bool needs_kernel =
        mask_ != nullptr ||
        std::ranges::any_of(for_kernel(), [](const pollfd& each) { return each.fd >= 0; });
    if (managed_ > 0 && !needs_kernel) {
        const bool interrupted = sleep_on_futex(wake_ups_, 0, until) == -EINTR && !signal_parked();
        return interrupted ? -EINTR : 0;
    }
    // Naps would delay every answer, unless they only bridge a socket's way onto SDP.
    const auto in_use =
        std::ranges::count_if(fds_, [](const pollfd& each) { return each.fd >= 0; });
    if (mask_ != nullptr || static_cast<std::size_t>(in_use) > managed_ || naps_.too_many()) {
        for (const Socket& socket : sockets()) {
            const std::lock_guard hold{*socket.connection};
            if (socket.managed) hand_back::begin_pin(*socket.connection, Reason::no_resources);
        }
    }
    if (managed_ > 0) until = naps_.next(until);
    return sleep_in_poll(for_kernel(), until, mask_);
}

void PollCall::sleep() {
    if (on_channel_) {
        result_ = sleep_on_channel();
        return;
    }
    result_ = bell_ != nullptr ? sleep_on_bell() : sleep_without_bell();
    if (result_ >= 0) result_ = collect(0);
}

long PollCall::wait(Timeout& timeout, const sigset_t* mask) {
    pthread_testcancel();
    if (!kernel_.allocate(fds_.size() + 2)) return -ENOMEM;
    std::ranges::transform(fds_, kernel_.data(), [](const pollfd& each) {
        return pollfd{.fd = each.fd, .events = each.events, .revents = 0};
    });
    timeout_ = &timeout;
    mask_ = mask;
    result_ = 0;
    sdp::wait(*this);
    return result_;
}

}  // namespace sdp
