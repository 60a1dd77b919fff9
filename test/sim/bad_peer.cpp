// Reads a script, and turns it into calls on our own end and mischief on the other.
#include "test/sim/bad_peer.h"

#include <sys/prctl.h>

#include <csignal>

#include "test/sim/connection.h"
#include "test/sim/shm_pair.h"

namespace sdp::sim {
namespace {

using config::Mode;
using fabric::Access;
using transfer::Endpoint;
using transfer::Fault;
using transfer::Mid;

constexpr std::size_t largest_call = 1 << 17;
constexpr std::array evidence{Mid::claim, Mid::verdict, Mid::question, Mid::report};

// Gives zeros once it is used up.
class Script {
public:
    explicit Script(ConstBytes bytes) : bytes_{bytes} {}
    [[nodiscard]] bool over() const { return bytes_.empty(); }

    template <class T = std::uint8_t>
    T take() {
        T value{};
        const std::size_t size = std::min(sizeof value, bytes_.size());
        if (size > 0) std::memcpy(&value, bytes_.data(), size);
        bytes_ = bytes_.subspan(size);
        return value;
    }
    std::size_t below(std::size_t bound) { return take() % bound; }
    // From 1 to `largest_call`, and mostly small.
    std::size_t size() {
        const std::size_t digits = take() + 1U;
        return digits << below(10);
    }
    Mode mode() { return static_cast<Mode>(below(4)); }

private:
    ConstBytes bytes_;
};

// Calls on one endpoint, each with a guard zone after the part of its buffer that it offers.
class Application {
public:
    Application(Endpoint& endpoint, fabric::Channel& channel, Script& script)
        : endpoint_{endpoint}, channel_{channel}, script_{script} {}

    void act() {
        now_ += std::chrono::microseconds{script_.size()};
        const std::size_t choice = script_.below(32);
        if (choice < 10) return send();
        if (choice < 20) return receive();
        if (choice < 23 && send_ && endpoint_.source().settle(send_->call)) send_.reset();
        if (choice < 26 && receive_ && endpoint_.sink().settle(receive_->call)) end_receive();
        if (choice == 26) hand_back();
        if (choice == 27) endpoint_.source().writable();
        if (choice == 28) answer_evidence();
        endpoint_.poll();
    }

private:
    static constexpr std::size_t guard_size = 64;

    void send() {
        transfer::Source& source = endpoint_.source();
        if (!source.opened() && source.invited() && !source.stopped()) {
            replay();
            source.open(0);
        }
        if (!source.opened() && endpoint_.custody().outlives_source()) return endpoint_.poll();
        if (!send_) {
            const std::size_t size = script_.size();
            send_.emplace(size, script_.below(4) != 0);
            if (send_quickly(endpoint_, channel_, send_->call.bytes)) return send_.reset();
        }
        endpoint_.send(send_->call, now_);
        if (!source.holds(send_->call)) send_.reset();
    }

    void receive() {
        transfer::Sink& sink = endpoint_.sink();
        if (!receive_) {
            const std::size_t size = script_.size();
            receive_.emplace(size + guard_size, script_.below(4) != 0);
            receive_->call.bytes = {&receive_->part, size};
            receive_->call.peek = script_.below(8) == 0;
            receive_->call.discard = script_.below(8) == 0;
            if (receive_quickly(endpoint_, channel_, receive_->call.bytes)) return end_receive();
        }
        transfer::ReceiveCall& call = receive_->call;
        const std::size_t room = call.bytes.remaining();
        const transfer::Step step = endpoint_.receive(call);
        expect(call.bytes.remaining() <= room, "a receive ran past its buffer");
        if (step.kind == transfer::Step::Kind::blocked && call.bytes.remaining() == room) {
            if (sink.unread() > 0 && !sink.holds(call)) {
                endpoint_.poll(room);
                expect(endpoint_.fault() != Fault::none || sink.stopped(),
                       "bytes are announced that never come");
            }
            sink.offer(call);
        }
        if (!sink.holds(call)) end_receive();
    }

    void end_receive() {
        const std::vector<std::byte>& buffer = receive_->buffer;
        expect(std::count(buffer.end() - guard_size, buffer.end(), std::byte{}) == guard_size,
               "bytes were written past a buffer");
        receive_.reset();
    }

    void hand_back() {
        transfer::Source& source = endpoint_.source();
        const std::size_t choice = script_.below(8);
        if (choice == 0) source.stop(false);
        if (choice == 1) endpoint_.sink().stop(false);
        if (source.stopped() && source.replay_ready()) replay();
    }

    void answer_evidence() {
        const Mid mid = evidence[script_.below(evidence.size())];
        if (const std::optional<transfer::Body> body = endpoint_.take_evidence(mid)) {
            expect(!endpoint_.take_evidence(mid), "evidence was given out twice");
            endpoint_.give_evidence(mid, *body);
        }
    }

    void replay() {
        transfer::Source& source = endpoint_.source();
        while (source.replay_left() > 0) {
            const ConstBytes front = source.replay_front();
            if (front.empty()) break;
            replayed_.assign(front.begin(), front.end());
            source.replayed(front.size());
        }
    }

    Endpoint& endpoint_;
    fabric::Channel& channel_;
    Script& script_;
    Instant now_{};
    std::optional<OwnSend> send_;
    std::optional<OwnReceive> receive_;
    std::vector<std::byte> replayed_;
};

// --- Bad messages ---

// Keeps to the fabric's rules, so that its messages reach the protocol.
class Forger {
public:
    Forger(fabric::Channel& channel, Script& script)
        : channel_{channel}, script_{script}, credits_{channel.limits().receives} {
        const std::size_t size = std::min(largest_call, channel.limits().max_region);
        memory_.resize(size);
        readable_ = *channel.expose(memory_, Access::remote_read);
        writable_ = *channel.expose(memory_, Access::remote_write);
    }

    void greet() {
        const auto size = static_cast<std::uint32_t>(channel_.limits().max_message);
        send(Mid::hello_ack, {.code = transfer::network_protocol_version, .count = size});
        send(Mid::invite, {});
        send(Mid::seam, {});
    }

    void act() {
        listen();
        if (script_.below(32) == 0) return send_raw();
        const Mid mid = choose_mid();
        transfer::Body body{.code = static_cast<std::uint8_t>(script_.take() & 0xB0U),
                            .count = static_cast<std::uint32_t>(script_.size() - 1),
                            .offset = script_.size() - 1,
                            .region = mid == Mid::sinkavail ? writable_ : readable_};
        body.region.length = std::min<std::uint32_t>(body.region.length, script_.size() - 1);
        const bool carries = mid == Mid::data || (mid == Mid::srcavail && script_.below(2) == 0);
        send(mid, body, carries ? script_.below(200) : 0);
    }

private:
    Mid choose_mid() {
        constexpr std::array likely{Mid::data,          Mid::data,          Mid::srcavail,
                                    Mid::sinkavail,     Mid::mode_change,   Mid::consumed,
                                    Mid::rdma_rd_compl, Mid::rdma_wr_compl, Mid::next_srcavail};
        if (script_.below(4) != 0) return likely[script_.below(likely.size())];
        // SDP's own, or ours from Invite on; each range ends with one that is unknown.
        const std::size_t code = script_.below(16 + 9);
        return static_cast<Mid>(code < 16 ? code
                                          : static_cast<std::size_t>(Mid::invite) + code - 16);
    }

    void listen() {
        for (fabric::Message message; !(message = channel_.receive()).bytes.empty();) {
            transfer::Decoded decoded;
            expect(decode(message.bytes, false, decoded) && credits_.accept(decoded.header),
                   "a bad message was answered with a malformed one");
            channel_.release();
            credits_.buffer_posted_again();
        }
    }

    Bytes reserve(std::size_t size) {
        const bool allowed = credits_.allow(transfer::CreditsNeeded::update);
        return allowed ? channel_.reserve(size, 0) : Bytes{};
    }

    void send(Mid mid, const transfer::Body& body, std::size_t payload = 0) {
        const bool known = body_size(mid) != transfer::unknown_message;
        const Bytes space = reserve(transfer::bsdh_size + (known ? body_size(mid) : 0) + payload);
        if (space.empty()) return;
        encode(space.data(), credits_.stamp(mid, space.size()));
        encode(space.data() + transfer::bsdh_size, mid, body);
        channel_.post(space.size(), 0, fabric::nobody);
    }

    // It may name any key, so it never names an advertisement: the fabric would rightly object.
    void send_raw() {
        const Bytes space = reserve(1 + script_.below(48));
        if (space.empty()) return;
        for (std::byte& byte : space) byte = script_.take<std::byte>();
        const auto mid = static_cast<Mid>(space[0]);
        if (mid == Mid::srcavail || mid == Mid::next_srcavail || mid == Mid::sinkavail)
            space[0] = std::byte{0xFC};
        credits_.stamp(mid, 0);
        channel_.post(space.size(), 0, fabric::nobody);
    }

    fabric::Channel& channel_;
    Script& script_;
    transfer::Credits credits_;
    std::vector<std::byte> memory_;
    fabric::Region readable_, writable_;
};

// --- Scribbling ---

// Damaged addresses must not be followed in this process, so copies go to a child that only sleeps.
pid_t copy_target() {
    static const pid_t child = [] {
        const pid_t parent = ::getpid();
        const pid_t pid = ::fork();
        if (pid != 0) return pid;
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (::getppid() == parent) os::sys(SYS_ppoll, nullptr, 0, nullptr, nullptr, 0);
        ::_exit(0);
    }();
    expect(child > 0, "cannot fork");
    return child;
}

void scribble(ShmPair& pair, Script& script) {
    namespace shm = fabric::shm;
    const std::size_t place = script.below(4);
    const auto lane = static_cast<unsigned>(script.below(2));
    const auto block = static_cast<unsigned>(script.below(4));
    // Mostly at the start of a cache line, where the words and the headers are.
    const std::size_t line = place == 0
                                 ? script.below(sizeof(shm::Control) / 64) * 64
                                 : shm::block_start(lane, block) + script.size() / 64 % 56 * 64;
    std::byte* at = &pair.segment()[line + script.below(5) * sizeof(std::uint64_t)];
    std::uint64_t word = 0;
    std::memcpy(&word, at, sizeof word);
    word = script.below(4) == 0 ? script.take<std::uint64_t>()
                                : word ^ std::uint64_t{1} << script.below(64);
    std::memcpy(at, &word, sizeof word);
    pair.restore_bells();
}

}  // namespace

Fault send_bad_messages(ConstBytes bytes) {
    Script script{bytes};
    const std::unique_ptr<Pair> pair = connect_simulated(script.take());
    Endpoint endpoint{pair->end(0), policy_for(script.mode()), true, transfer::max_window};
    endpoint.sink().invite();
    Forger forger{pair->end(1), script};
    if (script.below(16) != 1) forger.greet();
    Application application{endpoint, pair->end(0), script};
    while (!script.over() && endpoint.fault() == Fault::none) {
        if (script.below(4) == 0) forger.act();
        for (std::size_t steps = script.below(8); steps > 0; --steps) pair->step();
        application.act();
    }
    return endpoint.fault();
}

Fault scribble_on_segment(ConstBytes bytes) {
    Script script{bytes};
    ShmPair pair{copy_target()};
    Connection connection{pair, script.mode()};
    Application ours{connection[0], pair.end(0), script};
    Application theirs{connection[1], pair.end(1), script};
    while (!script.over()) {
        const std::size_t choice = script.below(8);
        if (choice == 0) {
            for (std::size_t more = script.below(8); more < 8; ++more) scribble(pair, script);
        } else if (choice == 1) {
            pair.end(static_cast<unsigned>(script.below(2))).shared_bytes()->trim();
        } else {
            (choice % 2 == 0 ? ours : theirs).act();
        }
    }
    return std::max(connection[0].fault(), connection[1].fault());
}

}  // namespace sdp::sim
