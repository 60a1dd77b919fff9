// How a source stops, and what it then replays.
#include "transfer/source.h"

namespace sdp::transfer {

void Source::stop(bool closing) {
    if (std::exchange(stopped_, true)) return;
    closing_ = closing;
    if (const std::optional<std::uint64_t> consumed = custody_->stop_source())
        on_peer_stop(*consumed);
    pump_slowly();
}

void Source::on_peer_stop(std::uint64_t consumed) {
    if (std::exchange(peer_stopped_, true)) return link_.fail(Fault::protocol);
    stopped_ = true;
    note_consumed(consumed);
    // The sink reports its last Read before it tells of its stop.
    withdraw();
    replay_known_ = true;
    if (opened_) tally_.bcopy -= accepted_ - consumed_;
    pump_slowly();
}

void Source::abort() {
    close_advert();
    if (!held_) writing_ = false;
}

// The sink may have delivered bytes of the owner's buffer without our hearing of it. So they count
// as sent, or the call could end short and the next one send other bytes in their place.
bool Source::fail_over() {
    std::size_t doubtful = std::exchange(unconfirmed_, 0);
    if (advert_.exposed)
        doubtful = advert_.length - advert_.carried - advert_.reported + advert_.next_length;
    stopped_ = peer_stopped_ = true;
    if (writing_) poll_write();
    abort();
    if (!std::exchange(replay_known_, true) && opened_) tally_.bcopy -= accepted_ - consumed_;
    if (doubtful == 0) return true;
    IoCursor rest = owner_->bytes;
    rest.advance(moved_);
    if (!custody_->accept_doubtful(rest, doubtful)) return false;
    accepted_ += doubtful;
    moved_ += doubtful;
    return true;
}

std::optional<ResumeMark::Text> Source::mark() const {
    const std::uint64_t offset = consumed_ + tally_.srcavail + tally_.sinkavail;
    const std::optional<std::byte> first = custody_->first_sent();
    if (offset == 0 || !first) return std::nullopt;
    return ResumeMark::write(*first, offset);
}

ConstBytes Source::replay_front() {
    const ConstBytes next = custody_->unconsumed(consumed_);
    return next.first(std::min(next.size(), replay_left()));
}

void Source::replayed(std::size_t count) {
    if (opened_) {
        consumed_ += count;
    } else {
        // The sink never hears of these.
        accepted_ -= count;
    }
    custody_->forget(count);
}

}  // namespace sdp::transfer
