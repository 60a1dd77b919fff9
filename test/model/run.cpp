// Each end has a clock of its own, and the one that is behind makes the next attempt.
#include "test/model/run.h"

#include <vector>

#include "test/model/card.h"
#include "test/sim/pair.h"
#include "transfer/endpoint.h"

namespace sdp::model {
namespace {

using namespace std::chrono_literals;
using config::Mode;
using transfer::Step;

constexpr std::uint64_t start_bytes = 16 << 20;
// What a call costs besides its copy and its verbs.
constexpr Duration call_time = 100ns;

transfer::Policy policy_of(Mode mode) {
    transfer::Policy policy;
    policy.mode = mode;
    policy.registers = true;
    return policy;
}

class End {
public:
    End(Host& own, const Costs& costs, Mode mode, std::size_t call_size, bool writes)
        : host{own},
          endpoint{(own.take_turn(), own.channel()), policy_of(mode), writes, 0},
          costs_{costs},
          writes_{writes},
          buffer_(call_size),
          part_{as_iovec(buffer_)} {
        const double rate = call_size > 1 << 20 ? costs.cold_copy_gigabytes : costs.copy_gigabytes;
        host.copying = [this, rate] {
            const std::uint64_t before = std::exchange(copies_charged_, copied());
            return Duration{std::lround(static_cast<double>(copies_charged_ - before) / rate)};
        };
        if (!writes) endpoint.sink().invite();
    }

    [[nodiscard]] Instant ready_at() {
        if (!waits_) return host.now();
        return std::max(host.now(), std::min({host.next_completion(), until_, tend_at_}));
    }

    void step() {
        const Instant ready = ready_at();
        sim::expect(ready != never, "deadlock");
        host.take_turn();
        const bool slept = ready - host.now() > microseconds(costs_.spin_us);
        host.idle_until(ready);
        // The service thread is charged to the same processor.
        const bool interrupted = host.take_event();
        if (slept || interrupted) host.spend(microseconds(costs_.interrupt_us));
        if (interrupted || host.now() >= tend_at_) {
            tend_at_ = host.channel().tend(host.now(), false);
            endpoint.poll();
        }
        host.spend(call_time);
        const std::uint32_t events = endpoint.events();
        const Step result = writes_ ? write() : read();
        sim::expect(endpoint.fault() == transfer::Fault::none, "an endpoint reports a fault");
        // Whatever the attempt has taken in may be for the next one.
        waits_ = result.kind != Step::Kind::done && endpoint.events() == events;
        until_ = result.until;
    }

    [[nodiscard]] std::uint64_t copied() {
        // NOLINTNEXTLINE(*-static-cast-downcast): a channel with blocks has that form
        return static_cast<transfer::CopiedCustody&>(endpoint.custody()).bytes_copied();
    }

    Host& host;
    transfer::Endpoint endpoint;

private:
    Step write() {
        transfer::Source& source = endpoint.source();
        if (!source.opened()) {
            endpoint.poll();
            if (!source.invited()) return {Step::Kind::blocked};
            source.open(0);
            const auto room = static_cast<std::size_t>(costs_.replay_room);
            source.set_window(std::min(static_cast<std::size_t>(costs_.window), room), room);
        }
        if (send_.bytes.empty()) send_ = {.bytes = {&part_, buffer_.size()}, .may_wait = true};
        return endpoint.send(send_, host.now());
    }

    // As recv does, it returns with whatever it has.
    Step read() {
        transfer::Sink& sink = endpoint.sink();
        if (receive_.bytes.empty())
            receive_ = {.bytes = {&part_, buffer_.size()}, .may_wait = true};
        const Step result = endpoint.receive(receive_);
        if (result.kind != Step::Kind::blocked) return result;
        if (receive_.bytes.remaining() == buffer_.size()) {
            sink.offer(receive_);
            return result;
        }
        if (!sink.settle(receive_)) return result;
        receive_ = {};
        return {};
    }

    const Costs& costs_;
    const bool writes_;
    std::vector<std::byte> buffer_;
    iovec part_;
    transfer::SendCall send_;
    transfer::ReceiveCall receive_;
    bool waits_ = false;
    Instant until_ = never, tend_at_ = never;
    std::uint64_t copies_charged_ = 0;
};

}  // namespace

Figures run_stream(const Costs& costs, Mode mode, std::size_t call_size) {
    Host first{costs};
    Host second{costs};
    first.connect(second);
    second.connect(first);
    End source{first, costs, mode, call_size, true};
    End sink{second, costs, mode, call_size, false};
    const transfer::Sink& counts = sink.endpoint.sink();
    const auto run_while = [&](auto condition) {
        while (condition()) (source.ready_at() <= sink.ready_at() ? source : sink).step();
    };
    const auto both = [&](auto count) {
        return static_cast<double>(count(first.channel().counters()) +
                                   count(second.channel().counters()));
    };
    run_while([&] { return counts.delivered() < start_bytes; });
    const Instant began = second.now();
    const transfer::Tally before = counts.tally();
    const std::uint64_t delivered_before = counts.delivered();
    // Long enough for the chooser to have tried the loser at its usual rate.
    const Duration length = mode == Mode::automatic ? 200ms : 30ms;
    run_while([&] { return second.now() < began + length; });

    const auto bytes = static_cast<double>(counts.delivered() - delivered_before);
    const auto copied = static_cast<double>(counts.tally().bcopy - before.bcopy);
    const Duration start = began - Instant{1s};
    const std::chrono::duration<double> whole = second.now() - Instant{1s};
    return {
        .fill = 8 * bytes / static_cast<double>((second.now() - began).count()) / costs.gigabits,
        .zero_copy_share = 1 - copied / bytes,
        .copies = static_cast<double>(source.copied() + sink.copied()) /
                  static_cast<double>(std::max<std::uint64_t>(counts.tally().bcopy, 1)),
        .requests_per_mebibyte = both([](auto& each) { return each.work_requests; }) /
                                 static_cast<double>(counts.delivered()) * (1 << 20),
        .events_per_second = both([](auto& each) { return each.wakeups; }) / whole.count(),
        .start = start};
}

}  // namespace sdp::model
