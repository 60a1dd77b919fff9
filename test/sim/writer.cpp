// A caller that sends: on TCP, then by SDP, and after a hand-back on TCP again.
#include "test/sim/caller.h"

namespace sdp::sim {
namespace {

class Writer final : public Caller {
public:
    Writer(World& world, unsigned end)
        : Caller{world, end, fabric::writers, world.plan.flows[end].writers},
          starts_on_tcp_{world.plan.flows[end].starts_on_tcp},
          stream_{world.streams[end]},
          source_{end_.endpoint.source()} {}

private:
    [[nodiscard]] bool has_work() const override { return stream_.sends_left > 0; }
    [[nodiscard]] bool may_start() const override {
        return starts_on_tcp_ || source_.opened() || source_.stopped();
    }

    void begin(IoCursor bytes, bool may_wait) override {
        world_.random.fill(buffer_);
        call_ = {.bytes = bytes, .may_wait = may_wait};
        tries_quickly_ = !world_.random.one_in(3);
        --stream_.sends_left;
        ++stream_.sends_under_way;
    }
    void finish() override { --stream_.sends_under_way; }

    Step attempt() override {
        Step step{Step::Kind::blocked};
        if (source_.opened()) {
            const bool quick = std::exchange(tries_quickly_, false) &&
                               end_.tap.send_quickly(end_.endpoint, call_.bytes);
            step = quick ? Step{} : end_.endpoint.send(call_, world_.now);
            note_progress();
        }
        if (step.kind == Step::Kind::done || !on_tcp()) return step;
        const std::size_t size = call_.bytes.remaining();
        stream_.tcp.resize(stream_.tcp.size() + size);
        call_.bytes.gather(stream_.tcp.data() + stream_.tcp.size() - size, size);
        note_progress();
        peer_.wake(fabric::readers);
        return {};
    }

    bool settle() override {
        const bool settled = source_.settle(call_);
        note_progress();
        return settled;
    }
    [[nodiscard]] bool held() const override { return source_.holds(call_); }
    bool ready() override { return on_tcp() || source_.writable(); }

    // Like TCP, the protocol wakes a writer only for a good amount of room.
    [[nodiscard]] bool may_oversleep() const override {
        return last_step_.kind != Step::Kind::waiting && stream_.received < stream_.sent.size();
    }

    [[nodiscard]] bool on_tcp() const {
        if (!source_.opened()) return true;
        return source_.stopped() && source_.replay_ready() && source_.replay_left() == 0 &&
               !anyone_held();
    }

    void note_progress() {
        const std::size_t moved = buffer_.size() - call_.bytes.remaining();
        stream_.sent.insert(stream_.sent.end(), buffer_.data() + moved_, buffer_.data() + moved);
        moved_ = moved;
    }

    const bool starts_on_tcp_;
    Stream& stream_;
    transfer::Source& source_;
    transfer::SendCall call_;
    bool tries_quickly_ = false;
};

}  // namespace

std::unique_ptr<Caller> make_writer(World& world, unsigned end) {
    return std::make_unique<Writer>(world, end);
}

}  // namespace sdp::sim
