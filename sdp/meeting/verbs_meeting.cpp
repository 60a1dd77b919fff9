// The end that connected listens on its own TCP address and port, and the end that accepted dials
// it. Four steps prove to each that the other holds the key; docs/rdma.md shows them.
#include "sdp/meeting/verbs_meeting.h"

#include <netinet/in.h>
#include <sys/random.h>

#include <new>

#include "config/config.h"
#include "fabric/verbs/connector.h"
#include "os/forever.h"
#include "sdp/meeting/verbs_backoff.h"
#include "sdp/meeting/verbs_handshake.h"
#include "sdp/meeting/verbs_service.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"

namespace sdp {
namespace {

namespace verbs = fabric::verbs;
using namespace std::chrono_literals;
using Kind = Meeting::Outcome::Kind;
using State = verbs::Connector::State;
using Verdict = Handshake::Verdict;

// For the exchange, once it has begun.
constexpr Duration patience = 10s;
// For a dialler to come: it may be one of many that wait their turn. Listening troubles nobody.
constexpr Duration listening_time = 120s;
// The other end may not be busy yet. The pause grows fourfold, to 1.7 s in all.
constexpr Duration first_redial = 5ms;
constexpr unsigned most_dials = 6;

static_assert(sizeof(Handshake::Request) <= verbs::PrivateData::most);
static_assert(sizeof(Handshake::Acceptance) <= verbs::PrivateData::most);

constexpr std::size_t v4_offset = 12;

verbs::Address to_rdma(const tcp::Address& from, std::uint32_t scope) {
    verbs::Address to{.v6 = {}};
    to.any.sa_family = from.is_v4() ? AF_INET : AF_INET6;
    std::memcpy(&to.v4.sin_port, from.port.data(), from.port.size());
    if (from.is_v4()) {
        std::memcpy(&to.v4.sin_addr, &from.host[v4_offset], sizeof to.v4.sin_addr);
    } else {
        std::memcpy(&to.v6.sin6_addr, from.host.data(), from.host.size());
        to.v6.sin6_scope_id = scope;
    }
    return to;
}

tcp::Address from_rdma(const verbs::Address& from) {
    tcp::Address to;
    std::memcpy(to.port.data(), &from.v4.sin_port, to.port.size());
    if (from.any.sa_family == AF_INET) {
        to.host[v4_offset - 2] = to.host[v4_offset - 1] = UINT8_MAX;
        std::memcpy(&to.host[v4_offset], &from.v4.sin_addr, sizeof from.v4.sin_addr);
    } else {
        std::memcpy(to.host.data(), &from.v6.sin6_addr, to.host.size());
    }
    return to;
}

Reason reason_for(verbs::Failure failure) {
    switch (failure) {
        case verbs::Failure::no_rdma:
            return Reason::no_rdma;
        case verbs::Failure::old_kernel:
            return Reason::old_kernel;
        case verbs::Failure::locked_memory:
            return Reason::locked_memory;
        case verbs::Failure::no_resources:
            return Reason::no_resources;
        case verbs::Failure::port_busy:
            return Reason::port_busy;
        default:
            return Reason::no_peer;
    }
}

// It is taken only with a connection locked, so fork never finds it held.
constinit os::Lock backoff_lock;
constinit os::Forever<HostBackoff> backoff;

// On iWARP a listener is a TCP listener, which may share its port only with consenting sockets.
class SharedPort {
public:
    explicit SharedPort(const MeetingHost& host)
        : host_{host}, consented_{tcp::option<int>(host.fd(), SOL_SOCKET, SO_REUSEADDR) != 0} {
        set(1);
    }
    SharedPort(const SharedPort&) = delete;
    SharedPort& operator=(const SharedPort&) = delete;
    ~SharedPort() { set(0); }

private:
    void set(int value) const {
        if (!consented_) tcp::set_option(host_.fd(), SOL_SOCKET, SO_REUSEADDR, value);
    }

    const MeetingHost& host_;
    const bool consented_;
};

verbs::Options options_for(const MeetingHost& host, const tcp::FourTuple& ends) {
    constexpr int congestion_bits = 3;
    const config::Settings& settings = host.settings();
    const int traffic_class = ends.local.is_v4()
                                  ? tcp::option<int>(host.fd(), IPPROTO_IP, IP_TOS)
                                  : tcp::option<int>(host.fd(), IPPROTO_IPV6, IPV6_TCLASS);
    // TCP's congestion notices are its own, and RoCE sets those bits by itself.
    return {.cookie = host.cookie(),
            .relaxed_ordering = settings.relaxed_ordering,
            .timeout = static_cast<std::uint8_t>(settings.rdma_timeout),
            .retries = static_cast<std::uint8_t>(settings.rdma_retries),
            .traffic_class = static_cast<std::uint8_t>(traffic_class & ~congestion_bits)};
}

class VerbsPath final : public Path {
public:
    VerbsPath(std::unique_ptr<verbs::VerbsChannel> met, const verbs::Options& options)
        : verbs_{*met}, cookie_{options.cookie}, line_{options.line} {
        channel = std::move(met);
        line = line_.get();
        kind = FabricKind::verbs;
        trusted = true;
    }

    [[nodiscard]] Reason zero_copy_reason() const override {
        return verbs_.short_of_locked_memory() ? Reason::locked_memory : Reason::none;
    }
    void tend(bool expects_word) override {
        const Instant again = verbs_.tend(os::now(), expects_word);
        if (std::exchange(timer_, again) != again) the_runtime->call_at(again, cookie_);
    }
    [[nodiscard]] bool wants_tick() const override { return verbs_.path_is_unchecked(); }

private:
    verbs::VerbsChannel& verbs_;
    const std::uint32_t cookie_;
    const std::shared_ptr<verbs::EventLine> line_;  // counts us among its users
    Instant timer_ = never;
};

class VerbsMeeting final : public Meeting {
public:
    VerbsMeeting(const MeetingHost& host, const tcp::FourTuple& ends, const SharedKey& key,
                 verbs::Options options)
        : ends_{ends},
          options_{std::move(options)},
          dials_{host.accepted()},
          handshake_{key, ends, dials_, host.settings().trust_fabric} {}
    ~VerbsMeeting() override {
        if (!turn_ends_) return;
        const std::lock_guard hold{backoff_lock};
        backoff->return_turn(dialled_host(), *turn_ends_);
    }

    // It keeps its own time, since an answer from another host may take long.
    Outcome step(MeetingHost& host, bool idle, bool /*last_chance*/) override try {
        const Instant now = os::now();
        // A call only asks for a turn; so a connection that has fallen idle takes none.
        if (idle && !runtime::ServiceThread::is_this_thread()) {
            os::Bell::ring(the_runtime->bell(), host.cookie());
            return {};
        }
        if (!idle) {
            if (const auto reason = await_turn(now)) return {Kind::pending, *reason};
            if (now >= alarm_) set_alarm(alarm_ == Instant{} ? now : alarm_);
            return {};
        }
        if (alarm_ == Instant{}) return {};
        if (!connector_ && !channel_ && now >= alarm_) {
            if (const auto refusal = begin(host, now)) return {Kind::failed, *refusal};
        }
        Outcome outcome = connector_ ? connect(host, now) : Outcome{};
        if (channel_ && outcome.kind == Kind::pending) outcome = confirm(now);
        if (outcome.kind == Kind::pending && now >= alarm_)
            outcome = {Kind::failed, Reason::no_peer};
        if (outcome.kind != Kind::pending) remember(outcome, now);
        return outcome;
    } catch (const std::bad_alloc&) {
        return {Kind::failed, Reason::no_resources};
    }

    [[nodiscard]] bool by_rdma() const override { return true; }

private:
    [[nodiscard]] HostBackoff::Host dialled_host() const {
        return {ends_.remote.host, ends_.local};
    }

    void set_alarm(Instant when) {
        alarm_ = when;
        the_runtime->call_at(when, options_.cookie);
    }

    std::optional<Reason> await_turn(Instant now) {
        if (!dials_ || turn_ends_) return std::nullopt;
        const std::lock_guard hold{backoff_lock};
        const Instant ends = now + 2 * patience;
        const std::optional<Reason> reason = backoff->take_turn(dialled_host(), now, ends);
        if (!reason) turn_ends_ = ends;
        return reason;
    }

    std::optional<Reason> begin(const MeetingHost& host, Instant now) {
        Nonce nonce{};
        if (os::sys(SYS_getrandom, nonce.data(), nonce.size(), GRND_NONBLOCK) != sizeof nonce) {
            return Reason::no_resources;
        }
        handshake_.set_nonce(nonce);
        connector_.emplace(options_);
        const verbs::Address local = to_rdma(ends_.local, ends_.scope);
        if (dials_) {
            ++dialled_;
            connector_->dial(local, to_rdma(ends_.remote, ends_.scope),
                             Handshake::bytes_of(handshake_.request()));
        } else {
            shared_port_.emplace(host);
            connector_->listen(local);
        }
        set_alarm(now + (dials_ ? patience : listening_time));
        return std::nullopt;
    }

    Outcome connect(MeetingHost& host, Instant now) {
        if (connector_->busy()) return {};
        shared_port_.reset();
        State state = connector_->step();
        for (; state == State::requested; state = connector_->step()) {
            const Reason refusal = answer(host, now);
            if (refusal != Reason::none) return {Kind::failed, refusal};
        }
        if (state == State::failed) return after_failure(connector_->failure(), now);
        if (state != State::connected) return {};
        Outcome outcome = dials_ ? check_acceptance(host) : Outcome{};
        if (!dials_) channel_ = connector_->take();
        connector_.reset();
        return outcome;
    }

    Outcome after_failure(verbs::Failure failure, Instant now) {
        connector_.reset();
        const bool passing =
            failure == verbs::Failure::refused || failure == verbs::Failure::port_busy;
        if (!dials_ || !passing || dialled_ == most_dials)
            return {Kind::failed, reason_for(failure)};
        set_alarm(now + first_redial * (1U << (2 * (dialled_ - 1))));
        return {};
    }

    void note_addresses() {
        handshake_.set_rdma_addresses(from_rdma(connector_->own_address()),
                                      from_rdma(connector_->peer_address()));
    }

    Reason answer(MeetingHost& host, Instant now) {
        note_addresses();
        if (!handshake_.take_request(connector_->peer_private_data())) {
            connector_->reject();
            return Reason::none;
        }
        const Reason refusal = host.commit();
        if (refusal != Reason::none) return refusal;
        connector_->accept(Handshake::bytes_of(handshake_.acceptance()));
        set_alarm(now + patience);
        return Reason::none;
    }

    Outcome check_acceptance(MeetingHost& host) {
        note_addresses();
        const Verdict verdict = handshake_.take_acceptance(connector_->peer_private_data());
        if (verdict == Verdict::malformed) return {Kind::failed, Reason::no_peer};
        const Reason refusal = host.commit();
        if (refusal != Reason::none) return {Kind::failed, refusal};
        channel_ = connector_->take();
        const bool genuine = verdict == Verdict::genuine;
        // Our proof goes either way, so that a listener with another key learns what is wrong.
        send_confirmation(genuine);
        return genuine ? Outcome{} : Outcome{Kind::failed, Reason::wrong_key};
    }

    void send_confirmation(bool with_beacon) {
        const fabric::Region beacon = with_beacon ? channel_->beacon() : fabric::Region{};
        const Handshake::Confirmation message = handshake_.confirmation(beacon);
        const Bytes space = channel_->reserve(sizeof message, 0);
        if (space.empty()) return;  // the channel is broken, which confirm() finds
        std::memcpy(space.data(), &message, sizeof message);
        channel_->insist_on_next();
        channel_->solicit_next();
        channel_->post(sizeof message, 0, fabric::both_sides);
    }

    Outcome confirm(Instant now) {
        the_runtime->call_at(channel_->tend(now, false), options_.cookie);
        const ConstBytes arrived = channel_->receive().bytes;
        if (arrived.empty()) {
            return channel_->broken() ? Outcome{Kind::failed, Reason::no_peer} : Outcome{};
        }
        const Verdict verdict = handshake_.take_confirmation(arrived);
        channel_->release();
        if (verdict == Verdict::malformed) return {Kind::failed, Reason::no_peer};
        const bool genuine = verdict == Verdict::genuine;
        if (!dials_) send_confirmation(genuine);
        if (!genuine) return {Kind::failed, Reason::wrong_key};
        channel_->set_peer_beacon(handshake_.peer_beacon());
        auto path = std::make_unique<VerbsPath>(std::move(channel_), options_);
        path->ends = ends_;
        path->speaks_first = !dials_;
        return {Kind::met, Reason::none, std::move(path)};
    }

    void remember(const Outcome& outcome, Instant now) const {
        const std::lock_guard hold{backoff_lock};
        if (outcome.kind == Kind::met) return backoff->succeeded(dialled_host());
        // What we lack ourselves is not the host's doing.
        const bool from_afar = outcome.reason == Reason::no_peer ||
                               outcome.reason == Reason::no_rdma ||
                               outcome.reason == Reason::wrong_key;
        if (from_afar && dials_) backoff->failed(dialled_host(), outcome.reason, now);
    }

    const tcp::FourTuple ends_;
    const verbs::Options options_;
    const bool dials_;
    Handshake handshake_;
    std::optional<Instant> turn_ends_;
    unsigned dialled_ = 0;
    Instant alarm_{};  // when to begin, or begin again; once under way, the deadline
    std::optional<SharedPort> shared_port_;  // until the listener is there
    std::optional<verbs::Connector> connector_;
    std::unique_ptr<verbs::VerbsChannel> channel_;
};

}  // namespace

std::unique_ptr<Meeting> begin_verbs_meeting(const MeetingHost& host, const tcp::FourTuple& ends,
                                             Reason& reason) try {
    reason = Reason::no_rdma;
    if (ends.remote.is_loopback() || !verbs::Hub::possible()) return nullptr;
    reason = Reason::confined;
    if (verbs_service::barred()) return nullptr;
    reason = Reason::no_key;
    const std::optional<SharedKey> key = read_key(process::configuration().key_file().c_str());
    if (!key && !host.settings().trust_fabric) return nullptr;
    verbs::Options options = options_for(host, ends);
    verbs::Failure failure = verbs_service::start();
    if (failure == verbs::Failure::none)
        failure = verbs::Hub::get().prepare(to_rdma(ends.local, ends.scope), options.line);
    reason = reason_for(failure);
    if (failure != verbs::Failure::none) return nullptr;
    return std::make_unique<VerbsMeeting>(host, ends, key.value_or(SharedKey{}),
                                          std::move(options));
} catch (const std::bad_alloc&) {
    reason = Reason::no_resources;
    return nullptr;
}

}  // namespace sdp
