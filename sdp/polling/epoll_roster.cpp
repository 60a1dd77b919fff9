// The hot list, and hearing the bells.
#include "sdp/polling/epoll_roster.h"

namespace sdp {
namespace {

// Looking at fewer sockets than this after an overflow costs less than draining more bells would.
constexpr int fewest_to_spread = 128;

}  // namespace

void EpollRoster::List::append(Interest& interest) {
    interest.next_hot = nullptr;
    append({&interest, &interest});
}

void EpollRoster::List::append(List other) {
    if (other.first == nullptr) return;
    (first == nullptr ? first : last->next_hot) = other.first;
    last = other.last;
}

Interest* EpollRoster::List::pop() {
    return first == nullptr ? nullptr : std::exchange(first, first->next_hot);
}

bool EpollRoster::open_bell(const Connection& connection) {
    spin_us = connection.settings().spin_us;
    const std::lock_guard hold{inbox_lock_};
    return bells_.open(fd(), 1);
}

bool EpollRoster::spread_over_bells() {
    const std::lock_guard hold{inbox_lock_};
    return bells_.count() == 1 && tokens >= fewest_to_spread && bells_.open(fd(), EpollBells::most);
}

void EpollRoster::enqueue(Interest& interest) {
    bool first = false;
    {
        const std::lock_guard hold{inbox_lock_};
        inbox_.append(interest);
        first = !has_mail_.exchange(true);
    }
    if (first && (sleepers > 0 || nested)) bells_.ring();
}

void EpollRoster::heat(std::uint32_t cookie, std::uint32_t kernel_events) {
    pool::visit(cookie, [&](Connection& connection) {
        // The runtime hears of this too, but a caller must not have to wait for it.
        if (connection.offload && (kernel_events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) != 0)
            connection.offload->step(stream::event::SocketEvents{kernel_events});
        each_of(connection, [=](Interest& interest) { interest.on_kernel_events(kernel_events); });
    });
}

void EpollRoster::rouse_dozers() {
    const std::lock_guard hold{scan_lock_};
    // A peer may have rung for the batch although nobody stayed in it.
    batch_ = 0;
    for (const std::uint32_t cookie : std::span{dozers_}.first(std::exchange(dozing_, 0))) {
        pool::visit(cookie, [this](Connection& connection) {
            each_of(connection, [](Interest& interest) { interest.rouse(); });
        });
    }
}

void EpollRoster::hear_bell(std::uint32_t index) {
    const bool all = bells_.drain(index, [this](std::uint32_t cookie) { heat(cookie, 0); });
    rouse_dozers();
    if (all) return;
    // Each is armed anew, with the bell that is now its own.
    if (spread_over_bells()) return each([](Interest& interest) { interest.notify(); });
    each([](Interest& interest) { interest.on_lost_rings(); }, index, std::max(bells_.count(), 1U));
}

void EpollRoster::hear_bells() {
    for (std::uint32_t index = 0; index < bells_.count(); ++index) hear_bell(index);
}

std::size_t EpollRoster::filter(std::span<epoll_event> events) {
    std::size_t kept = 0;
    for (const epoll_event& event : events) {
        const auto cookie = static_cast<std::uint32_t>(event.data.u64 >> 32U);
        if (!is_token(event)) {
            events[kept++] = event;
        } else if (EpollBells::index_of(cookie) < EpollBells::most) {
            hear_bell(EpollBells::index_of(cookie));
        } else {
            heat(cookie, event.events);
        }
    }
    // A program may look at a cleared event without heeding the count.
    std::ranges::fill(events.subspan(kept), epoll_event{});
    return kept;
}

EpollRoster::Scan EpollRoster::scan(std::span<epoll_event> events, std::size_t found, Pass pass) {
    const std::lock_guard hold{scan_lock_};
    if (has_mail_.load(std::memory_order_relaxed) || pass != Pass::look) {
        const std::lock_guard hold_inbox{inbox_lock_};
        hot_.append(std::exchange(inbox_, {}));
        has_mail_ = false;
    }
    const bool reporting = pass != Pass::only_check;
    Scan result{.found = found};
    List looked_at;
    while (!reporting || result.found < events.size()) {
        Interest* interest = hot_.pop();
        if (interest == nullptr) break;
        Connection& connection = interest->connection();
        const std::lock_guard hold_connection{connection};
        const bool may_doze = pass == Pass::last_look && dozing_ < dozers_.size();
        if (may_doze && batch_ == 0) batch_ = bells_.new_batch();
        const Interest::Verdict verdict =
            interest->examine(waits.load(std::memory_order_relaxed), pass != Pass::look, reporting,
                              may_doze ? batch_ : 0);
        if (verdict.dozes) dozers_[dozing_++] = connection.cookie();
        if (verdict.report && reporting) events[result.found++] = *verdict.report;
        if (verdict.stays_hot) looked_at.append(*interest);
        result.any_ready |= verdict.report.has_value();
        result.ask_kernel |= verdict.back_in_kernel;
    }
    // Those that found no room come first next time.
    hot_.append(looked_at);
    any_hot_.store(hot_.first != nullptr, std::memory_order_relaxed);
    return result;
}

void EpollRoster::recover_lost_tokens() {
    if (tokens == 0 && !has_mail_) return;
    hear_bells();
    each([](Interest& interest) { interest.notify(); });
    if (nested || sleepers > 0) keep_readable();
}

void EpollRoster::keep_readable() {
    // Stale rings would make a nested set look ready. Hearing them can ring anew, hence the rounds.
    constexpr int most_rounds = 3;
    for (int round = 0; round < most_rounds; ++round) {
        if (nested) hear_bells();
        const bool had_mail = has_mail_;
        if (scan({}, 0, Pass::only_check).any_ready || any_hot_) {
            bells_.ring();
            return;
        }
        if (!nested || !had_mail) return;
    }
}

void EpollRoster::clear() {
    // A relative may go on using the kernel's set, so it must hold none of our tokens.
    each([](Interest& interest) {
        if (interest.deleted() && !interest.foreign()) return interest.withdraw();
        interest.return_to_kernel();
        interest.destroy();
    });
    scan({}, 0, Pass::only_check);
    rouse_dozers();
    const std::lock_guard hold{inbox_lock_};
    bells_.close();
    line = nullptr;
    stand_in.close();
}

void EpollRoster::withdraw_bells() {
    const std::lock_guard hold{inbox_lock_};
    // A token that is left stands for bytes that only the library can report.
    if (tokens == 0) bells_.withdraw(fd());
}

void EpollRoster::after_fork_in_child() {
    scan_lock_.reset();
    inbox_lock_.reset();
    bells_.after_fork_in_child();
    hot_ = inbox_ = {};
    dozing_ = batch_ = 0;
    tokens = sleepers = 0;
    line = nullptr;
    has_mail_ = any_hot_ = false;
}

}  // namespace sdp
