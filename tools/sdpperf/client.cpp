// Conducts one run.
#include "tools/sdpperf/client.h"

#include <fmt/format.h>

#include <optional>
#include <system_error>

#include "tools/sdpperf/worker_process.h"

namespace sdp::perf {
namespace {

constexpr int connect_seconds = 10;
// Once one end has failed, the other has either noticed already or is stuck.
constexpr double second_opinion_seconds = 2;

Descriptor dial(const Server& server) {
    std::string failure;
    for (const Address& address : Address::resolve(server.host, server.port)) {
        try {
            return connect_to(address, connect_seconds);
        } catch (const std::system_error& error) {
            failure = error.what();
        }
    }
    throw std::runtime_error{failure + ". Is 'sdpperf server --bind ADDRESS' running there?"};
}

// Says which end a failure came from.
auto from(Role role, auto step) {
    try {
        return step();
    } catch (const std::exception& error) {
        throw std::runtime_error{fmt::format("{}: {}", name(role), error.what())};
    }
}

void require_agreement(Role sender, const EndReport& sending, const EndReport& receiving) {
    if (sending.sent_bytes == receiving.received_bytes) return;
    throw std::runtime_error{fmt::format("the {} sent {} bytes, but {} arrived", name(sender),
                                         sending.sent_bytes, receiving.received_bytes)};
}

// `server` is a WorkerProcess, or a LineChannel to an `sdpperf server` that relays one.
Result run_against(auto& server, Order order, const OnInterim& on_interim) {
    order.role = Role::client;
    order.ports = from(Role::server,
                       [&] { return decode_ports(server.receive(answer_seconds), order.spec); });
    if (order.ports.size() != order.spec.connections) {
        throw std::runtime_error{"the server did not open a port for each connection"};
    }
    const auto report_of = [&](Role role, auto& end, double seconds) {
        return from(role, [&] {
            for (;;) {
                const std::string line = end.receive(seconds);
                const auto interim =
                    role == Role::client && on_interim ? decode_interim(line) : std::nullopt;
                if (!interim) return decode_report(line);
                on_interim(*interim);
            }
        });
    };

    WorkerProcess client{order};
    Result result{.spec = order.spec, .client = {}, .server = {}};
    try {
        const double patience = order.spec.deadline_seconds() + answer_seconds;
        result.client = report_of(Role::client, client, patience);
    } catch (const std::runtime_error& failure) {
        // The client may have seen only the reset that followed the server's failure.
        try {
            report_of(Role::server, server, second_opinion_seconds);
        } catch (const std::runtime_error& also) {
            throw std::runtime_error{fmt::format("{}; {}", failure.what(), also.what())};
        }
        throw;
    }
    result.server = report_of(Role::server, server, answer_seconds);
    require_agreement(Role::client, result.client, result.server);
    require_agreement(Role::server, result.server, result.client);
    return result;
}

}  // namespace

Result measure(const Spec& spec, const Server& server, const OnInterim& on_interim) {
    validate(spec);
    Order order{.spec = spec, .role = Role::server, .host = "127.0.0.1", .ports = {}};
    if (server.host.empty()) {
        WorkerProcess here{order};
        return run_against(here, order, on_interim);
    }
    LineChannel there{dial(server), "the server"};
    order.host = Address::peer_of(there.fd()).host();
    there.send(encode(order));
    return run_against(there, order, on_interim);
}

}  // namespace sdp::perf
