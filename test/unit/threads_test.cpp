// The code that real threads share, for ThreadSanitizer to watch.
#include <poll.h>
#include <sys/resource.h>

#include <thread>

#include "os/bell.h"
#include "os/lock.h"
#include "os/small_file.h"
#include "test/sim/connection.h"
#include "test/sim/random.h"
#include "test/sim/shm_pair.h"
#include "test/support/catch.h"
#include "test/support/seed.h"

namespace {

using namespace sdp;
using namespace std::chrono_literals;
using config::Mode;
using Kind = transfer::Step::Kind;

// Makes blocking calls on one end. A sleep has no time-out of its own, so a lost wake-up is a hang.
class BlockingEnd {
public:
    BlockingEnd(sim::Pair& pair, sim::Connection& connection, unsigned index, fabric::Side side)
        : channel_{pair.end(index)},
          endpoint_{connection[index]},
          side_{side},
          random_{test_seed() + index} {}

    // Each stops early once the direction has stopped, and now and then for no reason.
    std::size_t send(Bytes bytes) {
        const iovec part{bytes.data(), bytes.size()};
        transfer::SendCall call{.bytes = {&part, bytes.size()}, .may_wait = true};
        transfer::Source& source = endpoint_.source();
        retry([&] {
            const transfer::Step step = endpoint_.send(call, os::now());
            return source.stopped() || random_.one_in(20) ? transfer::Step{} : step;
        });
        settle(source, call);
        return bytes.size() - call.bytes.remaining();
    }

    std::size_t receive(Bytes bytes) {
        const iovec part{bytes.data(), bytes.size()};
        transfer::ReceiveCall call{.bytes = {&part, bytes.size()}, .may_wait = true};
        transfer::Sink& sink = endpoint_.sink();
        retry([&] {
            const transfer::Step step = endpoint_.receive(call);
            if (call.bytes.remaining() < bytes.size() || sink.stopped()) return transfer::Step{};
            sink.offer(call);
            return random_.one_in(20) ? transfer::Step{} : step;
        });
        settle(sink, call);
        return bytes.size() - call.bytes.remaining();
    }

    [[nodiscard]] bool healthy() const { return endpoint_.fault() == transfer::Fault::none; }

private:
    template <class Half, class Call>
    void settle(Half& half, Call& call) {
        retry([&] {
            if (half.settle(call)) return transfer::Step{};
            endpoint_.poll();
            return transfer::Step{half.settle(call) ? Kind::done : Kind::waiting};
        });
    }

    template <class Attempt>
    void retry(Attempt attempt) {
        while (attempt().kind != Kind::done && healthy()) {
            const std::size_t spins = random_.pick<std::size_t>({0, 100, 5000});
            for (std::size_t i = 0; i < spins && !channel_.has_news(side_); ++i) os::relax();
            const std::uint32_t seen = channel_.futex(side_).load();
            channel_.arm(side_, 0);
            const transfer::Step step = attempt();
            if (step.kind == Kind::done) return;
            os::futex_wait(channel_.futex(side_), seen, step.until);
        }
    }

    fabric::Channel& channel_;
    transfer::Endpoint& endpoint_;
    fabric::Side side_;
    sim::Random random_;
};

enum class Stopper : std::uint8_t { nobody, source, sink };

// Sends `stream` from one thread to another, and gives what was consumed followed by the replay.
std::vector<std::byte> carry(const std::vector<std::byte>& stream, Mode mode, std::size_t largest,
                             Stopper stopper, std::uint64_t seed) {
    sim::ShmPair pair;
    sim::Connection connection{pair, mode};
    transfer::Source& source = connection[0].source();
    transfer::Sink& sink = connection[1].sink();
    sim::Random random{seed};
    source.set_window(random.pick({transfer::min_window, transfer::max_window}));
    const std::size_t stop_at = random.below(stream.size());

    std::size_t sent = 0;
    std::thread writer{[&, sizes = sim::Random{seed + 1}]() mutable {
        BlockingEnd end{pair, connection, 0, fabric::writers};
        std::vector<std::byte> buffer(largest);
        while (sent < stream.size() && !source.stopped() && end.healthy()) {
            const std::size_t size = std::min(sizes.between(1, largest), stream.size() - sent);
            std::memcpy(buffer.data(), &stream[sent], size);
            sent += end.send({buffer.data(), size});
            std::memset(buffer.data(), 0, size);
            if (stopper == Stopper::source && sent > stop_at) source.stop(false);
        }
    }};

    BlockingEnd end{pair, connection, 1, fabric::readers};
    std::vector<std::byte> got(stream.size());
    std::size_t received = 0;
    while (received < got.size() && !sink.stopped() && end.healthy()) {
        const std::size_t size = std::min(random.between(1, 2 * largest), got.size() - received);
        received += end.receive({&got[received], size});
        if (stopper == Stopper::sink && received > stop_at) sink.stop(false);
    }
    writer.join();

    got.resize(received);
    connection.flush();
    while (source.stopped() && !source.replay_front().empty()) {
        const ConstBytes front = source.replay_front();
        got.insert(got.end(), front.begin(), front.end());
        source.replayed(front.size());
    }
    got.insert(got.end(), stream.data() + sent, stream.data() + stream.size());
    return got;
}

// Its state in "stat" would say so a moment before it has left its processor.
bool is_asleep(long thread) {
    const std::string path = "/proc/self/task/" + std::to_string(thread) + "/syscall";
    std::array<char, 16> buffer{};
    return os::leading_number(os::read_small_file(path.c_str(), buffer)).has_value();
}

long times_this_thread_slept() {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

}  // namespace

TEST_CASE("the lock admits one thread at a time", "[threads]") {
    os::Lock lock;
    long count = 0;
    std::array<std::thread, 4> threads;
    for (std::thread& thread : threads) {
        thread = std::thread{[&] {
            for (int i = 0; i < 20'000; ++i) {
                const std::lock_guard hold{lock};
                const long before = count;
                // Long enough for the others to go to sleep.
                if (i % 1000 == 0) std::this_thread::sleep_for(100us);
                count = before + 1;
                const os::Unlocked unlocked{lock};
            }
        }};
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(count == 80'000);
}

TEST_CASE("a bell wakes its sleeper with the cookie", "[threads]") {
    constexpr std::uint32_t rounds = 100;
    constexpr std::chrono::milliseconds patience = 10s;
    os::Bell bell;
    REQUIRE(bell.open());
    // The round for which this thread has nothing left to do but poll.
    std::atomic<std::uint32_t> awaited{0};
    std::jthread ringer{[&, sleeper = sdp::os::sys(SYS_gettid)](const std::stop_token& test) {
        for (std::uint32_t round = 1; round <= rounds; ++round) {
            while (awaited != round || !is_asleep(sleeper)) {
                if (test.stop_requested()) return;
                std::this_thread::sleep_for(50us);
            }
            os::Bell::ring(bell.id(), round);
        }
    }};
    for (std::uint32_t round = 1; round <= rounds; ++round) {
        CAPTURE(round);
        pollfd watch{.fd = bell.fd(), .events = POLLIN, .revents = 0};
        REQUIRE(::poll(&watch, 1, 0) == 0);
        const Instant deadline = os::now() + patience;
        const long slept_before = times_this_thread_slept();
        awaited = round;
        const int ready = ::poll(&watch, 1, static_cast<int>(patience.count()));
        REQUIRE(times_this_thread_slept() > slept_before);
        REQUIRE(ready == 1);
        // A poll that times out looks once more, and would find a ring that had woken nobody.
        REQUIRE((os::now() < deadline));
        std::vector<std::uint32_t> heard;
        REQUIRE(bell.drain([&heard](std::uint32_t cookie) { heard.push_back(cookie); }));
        REQUIRE(heard == std::vector{round});
    }
}

TEST_CASE("deaf bells block no ringer, and learn that rings were lost", "[threads]") {
    std::array<os::Bell, 40> deaf;
    os::Bell awake;
    REQUIRE(awake.open());
    for (os::Bell& bell : deaf) REQUIRE(bell.open());
    const auto ring_all = [&deaf] {
        for (const os::Bell& bell : deaf) {
            for (int i = 0; i < 600; ++i) os::Bell::ring(bell.id(), 1);
        }
    };
    std::thread other{ring_all};
    ring_all();
    other.join();

    std::uint32_t heard = 0;
    os::Bell::ring(awake.id(), 7);
    CHECK(awake.drain([&heard](std::uint32_t cookie) { heard = cookie; }));
    CHECK(heard == 7);
    int rings = 0;
    const bool complete = deaf[0].drain([&rings](std::uint32_t) { ++rings; });
    CHECK(complete == (rings == 1200));
}

TEST_CASE("a hand-back that races with a running peer loses and repeats nothing", "[threads]") {
    sim::Random random{test_seed()};
    std::vector<std::byte> stream(600'000);
    random.fill(stream);
    for (int round = 0; round < 300; ++round) {
        const Mode mode =
            random.pick({Mode::automatic, Mode::bcopy, Mode::srcavail, Mode::sinkavail});
        const Stopper stopper = random.pick({Stopper::source, Stopper::sink});
        CAPTURE(test_seed(), round, mode, stopper);
        REQUIRE((carry(stream, mode, 150'000, stopper, random.next()) == stream));
    }
}

TEST_CASE("two threads carry the exact stream over one segment, and hand it back", "[threads]") {
    sim::Random random{test_seed()};
    // The largest calls are long enough for both threads to share each copy.
    for (const std::size_t largest : {100, 20'000, 1 << 20}) {
        std::vector<std::byte> stream(std::min<std::size_t>(largest * 500, 12 << 20));
        random.fill(stream);
        for (const Mode mode : {Mode::automatic, Mode::bcopy, Mode::srcavail, Mode::sinkavail}) {
            for (const Stopper stopper : {Stopper::nobody, Stopper::source, Stopper::sink}) {
                CAPTURE(test_seed(), largest, mode, stopper);
                CHECK((carry(stream, mode, largest, stopper, random.next()) == stream));
            }
        }
    }
}
