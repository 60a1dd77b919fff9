// Queues, packets, and the ways in which a connection ends.
#include "test/stream/fake_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

namespace sdp::sim {
namespace {

constexpr std::uint32_t every_event = POLLIN | POLLOUT | POLLRDHUP;

// Kept from run to run, which saves its page faults.
std::vector<std::byte>& empty_queue(unsigned end) {
    static std::array<std::vector<std::byte>, 2> queues;
    queues.at(end).clear();
    return queues.at(end);
}

FakeSocket::Buffers random_buffers(Random& random) {
    const auto send = random.pick<std::size_t>({3000, 20'000, 70'000, 150'000});
    return {.send = send,
            .receive = random.pick<std::size_t>({3000, 20'000, 100'000}),
            .stretched = std::max(send, random.pick<std::size_t>({70'000, 160'000, 400'000})),
            .tunes_itself = random.one_in(2)};
}

}  // namespace

FakeSocket::FakeSocket(unsigned end, Random& random, Scheduler& scheduler, Oracle& oracle,
                       bool instant)
    : buffers{random_buffers(random)},
      end_{end},
      instant_{instant},
      random_{random},
      scheduler_{scheduler},
      oracle_{oracle},
      sent_{empty_queue(end)} {}

// --- Calls ---

std::size_t FakeSocket::room(bool stretch) const {
    const std::size_t size = stretch ? buffers.stretched : buffers.send;
    return size - std::min(size, queued());
}

long FakeSocket::send(IoCursor from, bool stretch, bool more_follow) {
    if (error_ != 0) return -take_error();
    if (writing_shut_) return -EPIPE;
    std::size_t count = std::min(from.remaining(), room(stretch));
    if (count == 0) {
        awaits_room_ = true;
        return -EAGAIN;
    }
    if (random_.one_in(8)) count = random_.between(1, count);
    for (std::size_t left = count; left > 0;) {
        const Bytes part = from.front().first(std::min(left, from.front().size()));
        sent_.insert(sent_.end(), part.begin(), part.end());
        from.advance(part.size());
        left -= part.size();
    }
    if (!more_follow) push();
    return static_cast<long>(count);
}

void FakeSocket::push() {
    pushed_ = sent_.size();
    flush();
}

long FakeSocket::receive(IoCursor into, std::size_t most, int flags) {
    const std::size_t count = std::min({most, into.remaining(), unread()});
    if (unread() == 0) {
        // An end-of-file that has arrived goes before a later reset.
        if (error_ != 0 && !fin_received_) return -take_error();
        return reading_shut_ ? 0 : -EAGAIN;
    }
    if ((flags & MSG_TRUNC) == 0) into.scatter(&peer_->sent_[read_], count);
    if ((flags & MSG_PEEK) == 0) read_ += count;
    flush();
    return static_cast<long>(count);
}

std::uint32_t FakeSocket::poll(std::uint32_t events) {
    std::uint32_t found = error_ != 0 ? POLLERR : 0;
    if (unread() > 0) found |= POLLIN | POLLRDNORM;
    if (reading_shut_) found |= POLLIN | POLLRDNORM | POLLRDHUP;
    if (reading_shut_ && writing_shut_) found |= POLLHUP;
    if (writing_shut_ || writable()) {
        found |= POLLOUT | POLLWRNORM;
    } else {
        awaits_room_ = true;
    }
    return found & (events | POLLERR | POLLHUP);
}

std::optional<std::uint64_t> FakeSocket::bytes_written() const {
    return writing_shut_ ? std::nullopt : std::optional{sent_.size()};
}

std::optional<std::uint64_t> FakeSocket::bytes_read() const {
    return peer_has_finished() ? std::nullopt : std::optional{read_};
}

void FakeSocket::shut_down(bool reading, bool writing) {
    reading_shut_ = reading_shut_ || reading;
    writing_shut_ = writing_shut_ || writing;
    raise(every_event);
    if (writing) push();
}

void FakeSocket::reset(ResetCause cause) {
    scheduler_.trace("socket %c resets, cause %d", 'A' + end_, static_cast<int>(cause));
    oracle_.judge_reset(end_, cause);
    if (!dead_ && !finished()) {
        error_ = ECONNRESET;
        reset_under_way_ = true;
    }
    // Unlike a reset from the peer, it also drops what has arrived.
    read_ = peer_->delivered_;
    fin_received_ = false;
    die();
    flush();
}

void FakeSocket::close(std::optional<ResetCause> abortive) {
    closed_ = true;
    if (dead_ || finished()) return;
    if (unread() > 0 || abortive) return reset(abortive.value_or(ResetCause::unread_bytes));
    shut_down(true, true);
}

// --- Packets ---

void FakeSocket::raise(std::uint32_t events) {
    edges |= events;
    if ((events & POLLIN) != 0) ++arrivals_;
}

void FakeSocket::die() {
    dead_ = reading_shut_ = writing_shut_ = true;
    acknowledged_ = sent_.size();
    raise(every_event);
}

void FakeSocket::take_reset() {
    if (dead_ || finished()) return;
    scheduler_.trace("socket %c is reset", 'A' + end_);
    error_ = fin_received_ && !writing_shut_ ? EPIPE : ECONNRESET;
    die();
}

bool FakeSocket::deliver() {
    if (delayed || dead_ || peer_->dead_) return false;
    const std::size_t size = peer_->buffers.receive;
    const std::size_t count =
        std::min(pushed_ - delivered_, size - std::min(size, peer_->unread()));
    if (count > 0 && peer_->reading_shut_ && peer_->writing_shut_) {
        scheduler_.trace("socket %c refuses bytes", 'A' + peer_->end_);
        oracle_.judge_reset(peer_->end_, ResetCause::unread_bytes);
        peer_->take_reset();
        peer_->reset_under_way_ = true;
    } else if (count > 0) {
        delivered_ += instant_ || random_.one_in(2) ? count : random_.between(1, count);
        scheduler_.trace("socket %c has received %zu", 'A' + peer_->end_, delivered_);
        peer_->raise(POLLIN);
    } else if (writing_shut_ && delivered_ == sent_.size() && !fin_delivered_) {
        scheduler_.trace("socket %c receives a FIN", 'A' + peer_->end_);
        fin_delivered_ = peer_->fin_received_ = peer_->reading_shut_ = true;
        peer_->raise(every_event);
    } else {
        return false;
    }
    return true;
}

bool FakeSocket::acknowledge() {
    if (acknowledged_ >= delivered_) return false;
    acknowledged_ = delivered_;
    if (writable() && std::exchange(awaits_room_, false)) raise(POLLOUT);
    return true;
}

bool FakeSocket::step() {
    if (std::exchange(reset_under_way_, false)) {
        peer_->take_reset();
        return true;
    }
    if (acknowledged_ < delivered_ && random_.one_in(2)) return acknowledge();
    return deliver() || acknowledge();
}

void FakeSocket::flush() {
    while (instant_ && (step() || peer_->step())) {
    }
}

}  // namespace sdp::sim
