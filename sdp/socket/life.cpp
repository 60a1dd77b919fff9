// Starting, closing and forking.
#include "sdp/socket/life.h"

#include <fcntl.h>

#include "sdp/meeting/experiences.h"
#include "sdp/runtime/limits.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"
#include "sdp/socket/hand_back.h"
#include "sdp/socket/meet.h"
#include "sdp/stats/log.h"

namespace sdp::life {
namespace {

namespace event = stream::event;
using stream::Cause;

constinit std::atomic<bool> config_error_told{false};

config::Decision decide(const Connection& connection, config::Role role, const sockaddr* address) {
    const config::Config& config = process::configuration();
    // Told only once a socket is affected, so that a bad file does not make every program complain.
    if (config.failed() && !config_error_told.exchange(true)) {
        log(log_error, "{}; the configuration is ignored, and all stays on TCP",
            config.errors().front());
    }
    const bool listens = role == config::Role::server;
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    if (listens && config.needs_address(role, program_invocation_short_name)) {
        os::sys(SYS_getsockname, connection.fd(), &own, &size);
        address = reinterpret_cast<const sockaddr*>(&own);
    }
    config::Decision decision = config.decide(role, program_invocation_short_name, address);
    if (connection.wants_sdp && !config.failed()) decision.family = config::Family::sdp;
    constexpr std::array families{"tcp", "both", "sdp"};
    const char* call = listens ? "listen" : "connect";
    if (decision.rule_line != 0)
        log(log_rule, "{} on descriptor {} matches the rule on line {}", call, connection.fd(),
            decision.rule_line);
    log(log_connection, "{} on descriptor {} uses {}", call, connection.fd(),
        families[static_cast<std::size_t>(decision.family)]);
    return decision;
}

void apply_settings(Connection& connection) {
    const transfer::Policy policy = policy_of(connection.settings());
    const auto shown = [&policy](config::Mode mode) {
        const std::size_t threshold = policy.threshold(mode);
        return threshold == transfer::Policy::unreachable ? 0 : threshold;
    };
    Record& record = connection.account.record();
    record.accepted = connection.accepted() ? 1 : 0;
    record.mode = static_cast<std::uint8_t>(policy.mode);
    record.srcavail_threshold = shown(config::Mode::srcavail);
    record.sinkavail_threshold = shown(config::Mode::sinkavail);
    const bool at_once = connection.decision.family == config::Family::sdp;
    if (const auto after = at_once ? 0 : connection.settings().offload_after)
        return connection.schedule.begin(*after);
    connection.schedule.begin(*connection.experience, connection.accepted());
    if (connection.schedule.basis() == Experience::Basis::silence &&
        connection.pinned == Reason::none) {
        record.reason = connection.experience->why_silent();
    }
}

void take_role(Connection& connection, Role role, const config::Decision& decision) {
    connection.role = role;
    connection.decision = decision;
    apply_settings(connection);
    Grounds refusal = process::refusal();
    if (refusal == Reason::none && tcp::kernel_is_too_old(connection.fd()))
        refusal = Reason::old_kernel;
    if (decision.family == config::Family::tcp) refusal = Reason::rule;
    if (process::configuration().failed()) refusal = Reason::config_error;
    if (refusal != Reason::none) connection.mark_pinned(refusal);
}

void start(Connection& connection, Role role, const config::Decision& decision) {
    take_role(connection, role, decision);
    connection.use();
    if (connection.schedule.due()) meet::step(connection, false);
}

// How long close should wait for the replay.
Duration linger_time(Offload& offload) {
    const linger* wish = offload.socket.hidden_linger();
    if (offload.stream.outbound().in_kernel() || wish == nullptr || wish->l_onoff == 0) return {};
    return std::chrono::seconds{static_cast<unsigned>(wish->l_linger)};
}

void close(Connection& connection) {
    connection.tell_life();
    meet::never_again(connection);
    const std::unique_ptr<Offload>& offload = connection.offload;
    const Held held{connection};
    if (const Duration time = offload ? linger_time(*offload) : Duration{}; time.count() > 0)
        hand_back::await(connection, os::now(), time, false);
    // With no thread, nobody might finish it later.
    if (the_runtime->threadless() && connection.calls.waiting == 0)
        hand_back::await(connection, os::now(), hand_back_deadline, !connection.share.shared());
    connection.share.lease.leave();
    if (outlives_close(connection)) {
        if (offload) offload->socket.watch(0);
        if (connection.descriptors.stand_in()) {
            connection.descriptors.use(-1);
            if (offload) offload->step(event::Deadline{os::now() + lingering_deadline});
            return;
        }
        hand_back::await(connection, os::now(), hand_back_deadline, !connection.share.shared());
    }
    // The channel goes first, while there is still a descriptor to undo its watches with.
    connection.tidy();
    if (offload) offload->socket.watch(0);
    connection.descriptors.use(-1);
}

}  // namespace

void track(Connection& connection, int fd, bool wants_sdp) {
    connection.role = Role::unconnected;
    connection.wants_sdp = wants_sdp;
    connection.descriptors.add(fd);
}

void keep_syns(Connection& listener) {
    if (!listener.connected() && process::refusal() == Reason::none)
        listener.syn.keep_on(listener.fd());
}

Heritage listen(Connection& listener) {
    if (std::exchange(listener.role, Role::listener) != Role::listener) {
        listener.decision = decide(listener, config::Role::server, nullptr);
        listener.experience = &experiences::for_new_listener();
        keep_syns(listener);
    }
    return {listener.decision, listener.syn.pass_on(), listener.impatient, listener.experience,
            listener.multipath};
}

void accept(Connection& connection, const Heritage& heritage) {
    connection.syn = heritage.syn;
    connection.impatient = heritage.impatient;
    connection.experience = heritage.experience;
    start(connection, Role::server, heritage.decision);
}

void connect(Connection& connection, const sockaddr* destination, Instant called) {
    connection.syn.note_connect(called, os::now());
    if (connection.role != Role::unconnected) return;
    connection.experience = &experiences::for_destination(*destination, called);
    start(connection, Role::client, decide(connection, config::Role::client, destination));
}

void inherit(Connection& connection, bool by_exec) {
    const int fd = connection.fd();
    connection.account.inherit(fd);
    Lease& lease = connection.share.lease;
    lease.begin(connection.descriptors, connection.cookie());
    if (by_exec) lease.forget_earlier_program();
    const std::optional<bool> accepted = tcp::was_accepted(fd);
    const bool serves = accepted.value_or(true);
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    os::sys(serves ? SYS_getsockname : SYS_getpeername, fd, &storage, &size);
    const auto* service = reinterpret_cast<const sockaddr*>(&storage);
    connection.experience = &experiences::for_destination(*service, os::now());
    take_role(connection, serves ? Role::server : Role::client,
              decide(connection, serves ? config::Role::server : config::Role::client, service));
    if (!connection.settings().adopt) return connection.mark_pinned(Reason::inherited);
    if (!accepted) return connection.mark_pinned(Reason::unproven);
    if ((os::sys(SYS_fcntl, fd, F_GETFL) & O_ASYNC) != 0)
        return connection.mark_pinned(Trigger::o_async);
    if (serves) connection.syn.note_stamp(lease.stamp());
}

// The lock stays held, so that those whom it wakes find the kernel socket shut.
long shut_down(Connection& connection, int fd, int how) {
    connection.use();
    if (connection.connected()) meet::never_again(connection);
    if (Offload* offload = connection.offload.get()) {
        if (how != SHUT_RD) hand_back::let_reader_catch_up(connection);
        offload->step(event::ShutDown{.reading = how != SHUT_WR,
                                      .writing = how != SHUT_RD,
                                      .waiting = offload->send_awaiting_reader,
                                      .now = os::now()});
        if (how != SHUT_WR) hand_back::await_filler(connection);
        // What the stream has put off, it does itself after the replay or the mark.
        const bool reading = how != SHUT_WR && !offload->stream.inbound().shut_deferred();
        const bool writing = how != SHUT_RD && !offload->stream.outbound().fin_deferred();
        if (!reading && !writing) return 0;
        if (!reading || !writing) how = reading ? SHUT_RD : SHUT_WR;
    }
    return os::sys(SYS_shutdown, fd, how);
}

void begin_close(Connection& connection) {
    // With relatives or with calls in progress the socket lives on, and so do its bytes.
    const bool last = !connection.share.shared() && connection.calls.holding == 0;
    hand_back::begin(connection, last ? Cause::last_close : Cause::closing);
}

bool outlives_close(const Connection& connection) {
    return connection.calls.waiting > 0 ||
           (connection.offload && !connection.offload->stream.finished());
}

void drop_descriptor(Connection& connection, int fd, int other) {
    if (connection.descriptors.drop()) return close(connection);
    connection.share.lease.outlast_closes();
    if (fd != connection.fd()) return;
    if (connection.offload) connection.offload->socket.watch(0);
    connection.descriptors.use(connection.account.record().fd = other);
    if (connection.offload) connection.offload->step(event::News{});
}

void lose_descriptor(Connection& connection, int fd, int other) {
    if (fd == connection.fd()) connection.descriptors.use(other);
    if (other < 0) begin_close(connection);
    drop_descriptor(connection, fd, other);
}

void begin_sharing(Connection& connection, const std::shared_ptr<ForkShare::Page>& page) {
    if (!process::filtered()) connection.account.share(connection.fd());
    // The kernel gives the SYN out once, and either side of the fork may come to need it.
    if (connection.accepted() && connection.syn.hidden() && connection.pinned == Reason::none)
        connection.syn.received_stamp(connection.fd());
    if (page) return connection.share.relatives.begin_sharing(page, connection.pinned);
    // With no word to agree on, both sides of the fork keep to TCP. A replay that does not fit at
    // once cannot be waited for here.
    connection.mark_pinned(Reason::no_resources);
    hand_back::begin(connection, Cause::moving);
    if (connection.offload) connection.offload->step(event::GiveUp{.trusts_peer = true});
}

void before_fork(Connection& connection) {
    // The child may be the one to go on, and could not meet where an idle parent listens.
    if (connection.meeting) connection.meeting->leave_host();
    if (connection.meeting && !connection.meeting->by_rdma()) {
        connection.meeting.reset();
        connection.schedule.step_after(1);
    }
    connection.share.note_fork();
    if (!connection.offload) connection.share.make_way_for_child();
}

void after_fork_in_child(Connection& connection) {
    if (connection.offload) connection.traffic.count_ended(connection.offload->stream);
    // The channel and the meeting are the parent's. Their memory is left as it is, since
    // destroying them would act on things that the two processes share.
    static_cast<void>(connection.offload.release());  // NOLINT(bugprone-unused-return-value)
    static_cast<void>(connection.meeting.release());  // NOLINT(bugprone-unused-return-value)
    connection.calls = {};
    connection.share.after_fork_in_child();
    connection.watchers.after_fork_in_child();
    connection.account.after_fork_in_child();
    if (connection.pinned != Reason::none) connection.account.record().show(connection.pinned);
    if (connection.connected()) apply_settings(connection);
    connection.tidy();
}

}  // namespace sdp::life
