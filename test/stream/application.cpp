// What the program's threads do, and what they hold the answers of their calls to.
#include "test/stream/application.h"

#include <poll.h>

namespace sdp::sim {
namespace {

using stream::Cause;

Bytes receive_buffer(unsigned end) {
    static std::array<std::vector<std::byte>, 2> buffers;
    buffers.at(end).resize(Oracle::longest_stream);
    return buffers.at(end);
}

bool goes_on(long result) { return result > 0 || result == -EAGAIN || result == -EINTR; }

}  // namespace

Application::Application(World& world, unsigned end, std::size_t largest)
    : owner{world, end},
      world_{world},
      random_{world.random},
      scheduler_{world.scheduler},
      largest_{largest},
      resting_odds_{random_.pick<std::size_t>({2, 6, 12, 40})},
      calls_{owner} {
    scheduler_.spawn(end, "service", owner.serve());
    scheduler_.spawn(end, "meeting", owner.meet_and_prove());
    scheduler_.spawn(end, "writer", write());
    scheduler_.spawn(end, "reader", read());
    scheduler_.spawn(end, "main", direct());
    if (!random_.one_in(4)) scheduler_.spawn(end, "poller", watch());
}

// --- Pauses ---

Task Application::dawdle() {
    if (random_.one_in(resting_odds_)) {
        co_await scheduler_.until_rest();
    } else if (random_.one_in(6)) {
        co_await scheduler_.sleep(Duration{random_.size(1'000'000)});
    } else if (!random_.one_in(4)) {
        co_await scheduler_.yield();
    }
    co_return 0;
}

bool Application::in_transit() {
    const stream::Stream* stream = owner.stream();
    return stream != nullptr && (stream->outbound().is<stream::out::Replaying>() ||
                                 stream->inbound().is<stream::in::Draining>() ||
                                 stream->inbound().is<stream::in::Resuming>());
}

bool Application::has_leftovers() {
    return owner.stream() != nullptr && owner.stream()->inbound().is<stream::in::Leftovers>();
}

Task Application::await_some_moment() {
    const std::size_t kind = random_.below(11);
    const auto amount = static_cast<std::int64_t>(random_.size(largest_));
    const unsigned reader = random_.one_in(2) ? 0 : 1;
    co_await scheduler_.until_rest_or([this, kind, amount, reader] {
        if (kind <= 1) return kind == 0;
        if (kind == 2) return in_transit();
        if (kind == 4 || kind == 5) {
            const Process& peer = scheduler_.process(1 - owner.end);
            return peer.stopped || !peer.alive;
        }
        if (kind == 6) return has_leftovers();
        if (kind == 3) return owner.stream() != nullptr;
        return owner.stream() != nullptr && owner.stream()->inbound().is<stream::in::OnSdp>() &&
               world_.oracle.owed(reader) >= amount;
    });
    for (std::size_t left = random_.size(8); left > 1; --left) co_await scheduler_.yield();
    co_return 0;
}

Task Application::poll(std::uint32_t& awaited, std::uint32_t wanted, Calls::Edge* reported) {
    awaited = wanted;
    const long events = co_await calls_.poll(wanted, reported);
    scheduler_.trace("poll for %x: %lx", wanted, events);
    awaited = 0;
    co_return events;
}

Manner Application::random_manner() {
    return {.blocking = !random_.one_in(3),
            .deadline =
                random_.one_in(4) ? scheduler_.now() + Duration{random_.size(2'000'000)} : never};
}

// --- Writing ---

Task Application::await_offload() {
    co_await scheduler_.until_rest_or([this] {
        return owner.stream() != nullptr && owner.stream()->outbound().source_takes_sends();
    });
    co_return 0;
}

Task Application::write() {
    if (random_.one_in(2) && !owner.kernel.delayed) co_await await_offload();
    const std::size_t most = std::min(4 * largest_, Oracle::longest_stream);
    for (std::size_t left = random_.below(12); left > 0; --left) {
        co_await dawdle();
        // What TCP holds up will lie before the seam, if the rest waits for the offload.
        if (owner.kernel.delayed && owner.kernel.queued() > 0) co_await await_offload();
        Manner manner = random_manner();
        bool has_room = false;
        if (!manner.blocking && random_.one_in(2)) {
            co_await poll(writer_awaits_, POLLOUT);
            scheduler_.freeze();
            has_room = !owner.closed() && calls_.look(POLLOUT) == POLLOUT;
        }
        const std::size_t size =
            std::min(random_.one_in(2) ? random_.size(largest_) : random_.between(1, largest_),
                     most - world_.oracle.sent(owner.end));
        if (owner.closed() || size == 0) break;
        scheduler_.trace("send %zu, blocking %d", size, manner.blocking);
        writer_awaits_ = POLLOUT;
        const long result = co_await calls_.send(world_.oracle.begin_send(owner.end, size), manner);
        writer_awaits_ = 0;
        scheduler_.trace("send gives %ld", result);
        world_.oracle.end_send(owner.end, result);
        owner.end_call();
        // The send may be the first to learn of the peer's death, and its replay fill the socket.
        expect(!has_room || result != -EAGAIN || calls_.sending.waited ||
                   world_.oracle.facts(1 - owner.end).killed,
               "poll reported room that a send did not find");
        if (!goes_on(result)) break;
    }
    writer_done_ = true;
    co_return 0;
}

// --- Reading ---

Task Application::read_once(Manner manner, std::size_t size) {
    const Bytes buffer = receive_buffer(owner.end).first(size);
    scheduler_.trace("receive %zu, blocking %d, peek %d, all %d", size, manner.blocking,
                     manner.peek, manner.all);
    reader_awaits_ = POLLIN;
    const long result = co_await calls_.receive(buffer, manner);
    reader_awaits_ = 0;
    scheduler_.trace("receive gives %ld", result);
    world_.oracle.end_receive(owner.end, result, manner.discard ? Bytes{} : buffer, manner.peek);
    // Or the next call could pass without writing anything.
    if (manner.peek && result > 0) std::memset(buffer.data(), 0, static_cast<std::size_t>(result));
    owner.end_call();
    co_return result;
}

Task Application::read_what_poll_reports(bool edge_triggered) {
    const std::uint32_t departures = owner.departures();
    const long events =
        co_await poll(reader_awaits_, POLLIN, edge_triggered ? &reported_ : nullptr);
    if (random_.one_in(2)) co_await scheduler_.yield();
    if (owner.closed()) co_return 0;
    const Manner manner{.blocking = false};
    const long result = co_await read_once(manner, random_.between(1, largest_));
    // Bytes that are on their way back to TCP are waited for, as long as there is a stream to know.
    expect(result != -EAGAIN || (events & POLLIN) == 0 || calls_.receiving.waited ||
               owner.departures() != departures,
           "poll reported bytes that a receive did not find");
    co_return result;
}

Task Application::read_what_is_counted() {
    const std::size_t count = calls_.fionread();
    scheduler_.freeze();
    scheduler_.trace("FIONREAD gives %zu", count);
    world_.oracle.judge_count(owner.end, count);
    if (count == 0) co_return -EINTR;
    // The rest is an advertised buffer, which its sender may take back.
    const long certain = std::min(static_cast<long>(count), world_.oracle.owed(owner.end));
    const Manner manner{.blocking = false};
    const long result = co_await read_once(manner, count);
    expect(result >= certain || certain <= 0 || calls_.receiving.waited ||
               (world_.on_rdma && world_.oracle.was_reset()),
           "FIONREAD counts more than can be read");
    co_return result;
}

Task Application::read() {
    if (random_.one_in(4)) co_await scheduler_.until_rest();
    std::size_t least = 1;
    std::size_t ends_to_see = random_.between(1, 2);
    long result = 1;
    for (std::size_t calls = 1; ends_to_see > 0; ++calls) {
        co_await dawdle();
        if (owner.closed()) break;
        if (calls % 4 == 0) least = std::min(least * 8, largest_);
        Manner manner = random_manner();
        // After a call that found nothing the next one sleeps, so that the world can come to rest.
        if (result < 0 && !random_.one_in(4)) manner = {};
        manner.peek = random_.one_in(6);
        manner.discard = random_.one_in(12);
        manner.all = random_.one_in(6);
        if (manner.peek && manner.all) manner.deadline = scheduler_.now() + 15ms;
        if (random_.one_in(result == -EAGAIN ? 2 : 6)) {
            result = co_await read_what_poll_reports(result == -EAGAIN && random_.one_in(2));
        } else if (random_.one_in(4)) {
            result = co_await read_what_is_counted();
        } else {
            result = co_await read_once(manner, std::max(least, random_.size(2 * largest_)));
        }
        if (!goes_on(result)) --ends_to_see;
    }
    reader_done_ = true;
    co_return 0;
}

// A bystander, for whose wake-ups the other threads' calls are responsible too.
Task Application::watch() {
    const auto wanted =
        random_.pick<std::uint32_t>({POLLIN, POLLIN, POLLOUT, POLLIN | POLLOUT, POLLRDHUP});
    for (std::size_t left = random_.between(1, 16); left > 0 && !owner.closed(); --left) {
        // It learns most where it has to sleep, and out of the kernel.
        co_await scheduler_.until_rest_or([this, wanted] {
            stream::Stream* stream = owner.stream();
            if (stream == nullptr) return wanted == POLLRDHUP;
            if (wanted == POLLOUT) return calls_.sending.waited && writer_awaits_ != 0;
            const stream::Inbound& inbound = stream->inbound();
            return !inbound.in_kernel() && owner.kernel.unread() == 0 &&
                   (!inbound.reads_channel() || stream->endpoint().sink().available() == 0);
        });
        co_await poll(poller_awaits_, wanted);
        co_await scheduler_.yield();
    }
    co_return 0;
}

// --- Handing back and closing ---

Task Application::direct() {
    for (std::size_t left = random_.pick<std::size_t>({0, 0, 1, 1, 2, 3}); left > 0; --left) {
        co_await await_some_moment();
        const std::size_t kind = random_.below(16);
        if (kind < 4) {
            kind < 2 ? owner.begin_hand_back(Cause::moving) : owner.spill();
        } else if (kind < 10) {
            co_await owner.hand_on(kind == 9 ? Cause::closing : Cause::moving, kind >= 8);
        } else if (kind < 14) {
            co_await owner.shut_down(kind >= 12, kind != 12);
        } else if (owner.stream() != nullptr && random_.one_in(3)) {
            world_.oracle.facts(owner.end).told_to_reset = true;
            owner.step(stream::event::Reset{Reason::no_resources});
        } else if (owner.stream() != nullptr) {
            owner.kernel.buffers.send = random_.between(3000, owner.kernel.buffers.stretched);
            owner.step(stream::event::RoomChanged{});
        }
    }
    co_return co_await finish();
}

Task Application::finish() {
    if (random_.one_in(5)) {
        co_await await_some_moment();
    } else {
        for (int tries = 0; tries < 4; ++tries)
            co_await scheduler_.until_rest_or([this] { return writer_done_; });
        co_await dawdle();
        if (!random_.one_in(3)) {
            co_await owner.shut_down(false, true);
            for (int tries = 0; tries < 8; ++tries) {
                co_await scheduler_.until_rest_or(
                    [this] { return reader_done_ || has_leftovers(); });
            }
        }
    }
    owner.socket.lingers_for_no_time = random_.one_in(16);
    if (random_.one_in(4)) co_return co_await owner.exit();
    if (!random_.one_in(4)) {
        calls_.interrupted = true;
        co_await scheduler_.until_rest_or(
            [this] { return owner.process.sending.empty() && owner.process.receiving.empty(); });
    }
    owner.close();
    if (random_.one_in(4)) co_return co_await owner.exit();
    co_await scheduler_.until_rest_or([this] { return owner.kernel.closed(); });
    calls_.interrupted = true;
    co_return 0;
}

// --- At rest ---

void Application::inspect(const Application& peer) {
    if (!owner.process.alive || owner.kernel.closed()) return;
    Oracle& oracle = world_.oracle;
    const auto under_way = [&oracle](const Application& writer, const Application& reader) {
        return oracle.owed(reader.owner.end) +
               static_cast<std::int64_t>(writer.calls_.sending.moved) -
               static_cast<std::int64_t>(reader.calls_.receiving.moved);
    };
    const bool peer_gone = peer.owner.kernel.closed() || oracle.was_reset();
    if (reader_awaits_ != 0) {
        expect(under_way(peer, *this) <= 0, "deadlock: a reader sleeps, with bytes to read");
        expect(!peer_gone && !oracle.facts(peer.owner.end).shut_writing,
               "deadlock: a reader sleeps, though the stream has ended");
    }
    if (writer_awaits_ != 0) {
        expect(under_way(*this, peer) > 0, "deadlock: a writer sleeps, though all has been read");
        // The FIN of a dead peer waits behind its unread bytes, and may be the only sign of it.
        const bool unknown = world_.medium->hides_death() && !owner.kernel.peer_has_finished();
        expect((!peer_gone || unknown) && !oracle.facts(owner.end).shut_writing,
               "deadlock: a writer sleeps, though the stream has ended");
    }
    if (under_way(*this, peer) == 0 && under_way(peer, *this) == 0 && owner.stream() != nullptr) {
        expect(!owner.stream()->wants_tick() || world_.medium->is_unaware(peer.owner.end),
               "an idle stream goes on ticking");
    }
    const std::uint32_t awaited = reader_awaits_ | writer_awaits_ | poller_awaits_;
    expect(awaited == 0 || calls_.look(awaited) == 0, "a wake-up was lost");
}

}  // namespace sdp::sim
