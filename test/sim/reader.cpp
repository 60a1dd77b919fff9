// A caller that receives: from TCP up to the seam, then by SDP, and after a hand-back from TCP.
#include "test/sim/caller.h"

namespace sdp::sim {
namespace {

class Reader final : public Caller {
public:
    Reader(World& world, unsigned end)
        : Caller{world, end, fabric::readers, world.plan.flows[1 - end].readers},
          stream_{world.streams[1 - end]},
          own_stream_{world.streams[end]},
          sink_{end_.endpoint.sink()} {}

private:
    [[nodiscard]] bool has_work() const override { return !stream_.over(); }
    [[nodiscard]] bool may_start() const override {
        return !world_.plan.write_first || own_stream_.all_sent();
    }
    [[nodiscard]] bool abandoned() const override { return stream_.over(); }

    void begin(IoCursor bytes, bool may_wait) override {
        Random& random = world_.random;
        call_ = {.bytes = bytes, .may_wait = may_wait, .peek = random.one_in(habits_.peek_odds)};
        call_.discard = random.one_in(habits_.peek_odds);
        wants_all_ = !call_.peek && random.one_in(habits_.peek_odds);
    }

    Step attempt() override {
        Step step{Step::Kind::blocked};
        if (!past_seam()) end_.endpoint.poll();
        if (past_seam()) step = receives_quickly() ? Step{} : end_.endpoint.receive(call_);
        note_progress();
        if (step.kind != Step::Kind::done && read_tcp()) return attempt_again();
        if (step.kind != Step::Kind::blocked) return step;
        if (moved_ > 0 && !wants_all_) return {};
        if (past_seam()) sink_.offer(call_);
        return step;
    }
    bool receives_quickly() {
        return moved_ == 0 && !call_.peek && !call_.discard && !world_.random.one_in(3) &&
               end_.tap.receive_quickly(end_.endpoint, call_.bytes);
    }
    Step attempt_again() { return call_.bytes.empty() || !wants_all_ ? Step{} : attempt(); }

    bool settle() override {
        const bool settled = sink_.settle(call_);
        note_progress();
        return settled;
    }
    [[nodiscard]] bool held() const override { return sink_.holds(call_); }
    bool ready() override {
        return tcp_readable() > 0 || (past_seam() && !sink_.stopped() && sink_.available() > 0);
    }

    [[nodiscard]] bool past_seam() const {
        return sink_.seam() && stream_.tcp_read >= *sink_.seam();
    }

    [[nodiscard]] std::size_t tcp_readable() const {
        const std::size_t waiting = stream_.tcp.size() - stream_.tcp_read;
        if (sink_.stopped()) return sink_.settled() && !anyone_held() ? waiting : 0;
        if (!sink_.seam()) return waiting;
        return past_seam() ? 0 : *sink_.seam() - stream_.tcp_read;
    }

    bool read_tcp() {
        const std::size_t count = std::min(tcp_readable(), call_.bytes.remaining());
        if (count == 0 || (call_.peek && moved_ > 0)) return false;
        call_.bytes.scatter(&stream_.tcp[stream_.tcp_read], count);
        if (!call_.peek) stream_.tcp_read += count;
        note_progress();
        end_.wake(fabric::readers);
        return true;
    }

    void note_progress() {
        const std::size_t moved = buffer_.size() - call_.bytes.remaining();
        if (moved == moved_) return;
        if (!call_.discard) {
            stream_.sightings.push_back(
                {stream_.received, {buffer_.data() + moved_, buffer_.data() + moved}});
        }
        if (!call_.peek) stream_.received += moved - moved_;
        moved_ = moved;
    }

    Stream& stream_;
    const Stream& own_stream_;
    transfer::Sink& sink_;
    transfer::ReceiveCall call_;
    bool wants_all_ = false;
};

}  // namespace

std::unique_ptr<Caller> make_reader(World& world, unsigned end) {
    return std::make_unique<Reader>(world, end);
}

}  // namespace sdp::sim
