// `sdpperf server`.
#include "tools/sdpperf/server.h"

#include <fmt/format.h>

#include <cstdio>

#include "tools/common/text.h"
#include "tools/sdpperf/worker_process.h"

namespace sdp::perf {
namespace {

// Others wait meanwhile, so this is well below their patience.
constexpr double order_seconds = answer_seconds / 4;

void serve_one(LineChannel& client) {
    // Only the Spec is the client's to choose.
    const Order order{.spec = decode_order(client.receive(order_seconds)).spec,
                      .role = Role::server,
                      .host = Address::local_of(client.fd()).host(),
                      .ports = {}};
    if (order.spec.unix_sockets) throw std::runtime_error{"a server offers no Unix sockets"};
    WorkerProcess worker{order};
    client.send(encode(decode_ports(worker.receive(answer_seconds, &client), order.spec)));
    const double patience = order.spec.deadline_seconds() + answer_seconds;
    client.send(encode(decode_report(worker.receive(patience, &client))));
}

void report_failure(const LineChannel& client, std::string_view cause) {
    fmt::print(stderr, "sdpperf: {}\n", tools::printable(cause));
    try {
        client.send(encode_error(cause));
    } catch (const std::system_error&) {
        // The client's going is the failure that was just logged.
        return;
    }
}

}  // namespace

void serve(const Server& where) {
    const Descriptor listener = listen_on(Address::resolve(where.host, where.port).front());
    fmt::print("listening on {}\n", Address::local_of(listener.get()).text());
    std::fflush(stdout);
    for (;;) {
        LineChannel client{accept_from(listener.get()), "the client"};
        try {
            serve_one(client);
        } catch (const std::exception& error) {
            report_failure(client, error.what());
        }
    }
}

}  // namespace sdp::perf
