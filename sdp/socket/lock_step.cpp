// Waiting for the reader pays only while it is quicker than TCP's send, so an account is kept.
#include "sdp/socket/lock_step.h"

#include "sdp/runtime/code_survey.h"
#include "sdp/runtime/process_state.h"
#include "sdp/socket/hand_back.h"

namespace sdp::lock_step {
namespace {

constexpr Duration most_credit = std::chrono::milliseconds{50};
constexpr Duration credit_per_send = std::chrono::microseconds{10};
// It takes less time than the offload saves.
constexpr std::size_t survey_per_send = 32 << 10;

// Of the whole process, or each of an event loop's connections would stall it once.
constinit std::atomic<Duration> credit{most_credit};

bool overdrawn() { return credit.load() <= Duration{}; }

void charge(Duration waited) {
    Duration before = credit;
    while (before > Duration{} &&
           !credit.compare_exchange_weak(
               before, std::min(most_credit, before + credit_per_send - waited))) {
    }
}

}  // namespace

void admit(Connection& connection) {
    if (!code_survey::found_ring_code() || !connection.managed()) return;
    // There a reader reports late, and a hand-back sends bytes that no ring may read.
    if (overdrawn() || connection.offload->path->kind != FabricKind::shm)
        hand_back::begin_pin(connection, Trigger::ring_code);
}

void before_send(Connection& connection) {
    if (!connection.managed()) return;
    const Held held{connection, true};
    if (!code_survey::found_ring_code()) {
        const os::Unlocked unlocked{connection.mutex};
        code_survey::read_on(survey_per_send);
    }
    admit(connection);
    Offload& offload = *connection.offload;
    if (offload.stream.outbound().is<stream::out::OnSdp>() &&
        offload.socket.bytes_written() > offload.stream.endpoint().source().seam()) {
        hand_back::begin_pin(connection, Reason::unsupported_call);
    }
}

void after_send(Connection& connection) {
    if (!code_survey::found_ring_code() || !connection.managed()) return;
    const Held held{connection, true};
    Offload& offload = *connection.offload;
    const auto is_exposed = [&offload] {
        return !offload.stream.outbound().in_kernel() &&
               offload.stream.endpoint().source().outstanding() > 0;
    };
    const Instant began = os::now();
    Duration waited{};
    for (; is_exposed() && waited < credit.load(); waited = os::now() - began) {
        {
            const os::Unlocked unlocked{connection.mutex};
            os::sys(SYS_sched_yield);
        }
        offload.step(stream::event::News{});
    }
    charge(waited);
    if (is_exposed()) credit = Duration{};
    if (!overdrawn()) return;
    process::refuse(Trigger::ring_code);
    hand_back::begin_pin(connection, Trigger::ring_code);
    hand_back::await_outbound(connection);
}

}  // namespace sdp::lock_step
