// A fake socket as a stream sees it. Other threads may run, and the process die, at each call.
#pragma once

#include "sdp/stream/kernel_socket.h"
#include "test/stream/world.h"

namespace sdp::sim {

class StreamSocket final : public stream::KernelSocket {
public:
    StreamSocket(World& world, unsigned end) : world_{world}, end_{end} {}

    long receive(const IoCursor& into, std::size_t most, int flags) override {
        return look().receive(into, most, flags);
    }
    long replay(ConstBytes bytes, bool more_follow) override {
        FakeSocket& socket = change();
        const iovec part = as_iovec(bytes);
        const bool starved = memory_left == 0U && socket.poll(0) == 0;
        const std::size_t size = std::min(bytes.size(), memory_left.value_or(bytes.size()));
        const long sent = starved ? -EAGAIN : socket.send({&part, size}, true, more_follow);
        world_.scheduler.trace("replay %zu: %ld", bytes.size(), sent);
        if (sent > 0 && memory_left) *memory_left -= static_cast<std::size_t>(sent);
        // A failover must also replay what the peer may have taken of a lent buffer.
        if (send_is_lent && world_.on_rdma) room_in_doubt = true;
        expect(sent != -EAGAIN || starved || room_in_doubt, "the window exceeds the assured room");
        world_.oracle.facts(end_).replay_stuck = sent == -EAGAIN;
        return sent;
    }
    void push() override { change().push(); }
    bool send_filler() override {
        const std::byte filler{0x5A};
        const iovec part = as_iovec({&filler, 1});
        world_.scheduler.trace("a filler");
        world_.oracle.facts(end_).sent_filler = true;
        return change().send({&part, 1}, true, false) == 1;
    }

    std::optional<std::uint64_t> bytes_written() override { return look().bytes_written(); }
    std::optional<std::uint64_t> bytes_read() override { return look().bytes_read(); }
    std::size_t bytes_unread() override { return look().unread(); }
    std::size_t bytes_unacknowledged() override { return look().queued(); }
    std::size_t usual_room() override { return look().buffers.send; }
    bool room_tunes_itself() override { return look().buffers.tunes_itself; }
    std::size_t assured_room() override { return look().room(true); }

    std::uint32_t poll(std::uint32_t events) override { return look().poll(events); }
    bool peer_has_finished() override { return look().peer_has_finished(); }
    void send_fin() override {
        FakeSocket& socket = change();
        Oracle::Facts& facts = world_.oracle.facts(end_);
        // A replay that is left for the peer to read in place shuts sending down.
        expect(facts.shut_writing || facts.leaving || (facts.overdue && facts.replay_stuck),
               "a FIN that nobody asked for");
        facts.shut_writing = true;
        socket.shut_down(false, true);
    }
    void shut_reading() override {
        expect(world_.oracle.facts(end_).shut_reading, "a shutdown that nobody asked for");
        change().shut_down(true, false);
    }
    void reset() override {
        change().reset(lingers_for_no_time && world_.oracle.facts(end_).leaving
                           ? ResetCause::linger
                           : ResetCause::stream);
    }
    void guard(bool on) override {
        change();
        guarded_ = on;
    }
    void reset_on_close() override {
        change();
        resets_on_close_ = true;
    }
    bool program_wants_reset() override { return lingers_for_no_time; }

    bool divert(fabric::Side side) override { return calls_in_kernel.at(side - 1) == 0; }
    bool has_writer_in_kernel() override { return calls_in_kernel.at(fabric::writers - 1) > 0; }
    bool has_other_holders() override { return other_holders; }
    bool watches_peer() override { return !world_.medium->hides_death(); }
    bool peer_is_alive() override {
        look();
        return !world_.medium->announces_death() || world_.scheduler.process(1 - end_).alive;
    }

    // Its last descriptor goes.
    void close() {
        std::optional<ResetCause> abortive;
        if (guarded_) abortive = ResetCause::guard;
        if (resets_on_close_) abortive = ResetCause::unread_bytes;
        if (lingers_for_no_time) abortive = ResetCause::linger;
        if (!world_.sockets.at(end_).closed()) world_.sockets.at(end_).close(abortive);
    }

    // By side.
    std::array<int, 2> calls_in_kernel{};
    bool other_holders = false;
    bool lingers_for_no_time = false;
    // While the host is short of memory: how much more a replay gets. Nothing announces the end.
    std::optional<std::size_t> memory_left;
    // The buffer has shrunk, or held bytes have filled it, since the room was assured.
    bool room_in_doubt = false;
    bool send_is_lent = false;

private:
    FakeSocket& look() {
        world_.scheduler.preempt(false);
        return world_.sockets.at(end_);
    }
    FakeSocket& change() {
        world_.scheduler.preempt(true);
        return world_.sockets.at(end_);
    }

    World& world_;
    const unsigned end_;
    bool guarded_ = false;
    bool resets_on_close_ = false;
};

}  // namespace sdp::sim
