// Pairs the ends by namespace and four-tuple.
#include "tools/sdp/peers.h"

namespace sdp::tools {
namespace {

bool points_at_peer(Reason reason) {
    return reason == Reason::no_peer || reason == Reason::meeting || reason == Reason::peer_left;
}

Ends ends_of(const Process& process, const TcpSocket& socket) {
    return {process.network, socket.local.text, socket.remote.text};
}

}  // namespace

Peers::Peers(const Survey& everyone) {
    for (const Process& process : everyone) {
        for (const Connection& each : process.connections) {
            if (!each.socket) continue;
            Record& known =
                records_.try_emplace(ends_of(process, *each.socket), each.record).first->second;
            known = more_telling(known, each.record);
        }
    }
}

// Namespaces may use the same addresses, so another's counts only if nothing else could be meant.
const Record* Peers::opposite(const Ends& ours) const {
    const auto beside = records_.find({ours.network, ours.remote, ours.local});
    if (beside != records_.end()) return &beside->second;
    if (ours.remote.starts_with("127.") || ours.remote.starts_with("[::1]")) return nullptr;
    const auto with = [this](const std::string& local, const std::string& remote) {
        return std::pair{records_.lower_bound({"", local, remote}),
                         records_.lower_bound({"", local, remote + '\0'})};
    };
    const auto [mirror, past_mirrors] = with(ours.remote, ours.local);
    const auto [twin, past_twins] = with(ours.local, ours.remote);
    const bool clear =
        std::distance(mirror, past_mirrors) == 1 && std::distance(twin, past_twins) <= 1;
    return clear ? &mirror->second : nullptr;
}

std::optional<Cause> Peers::cause_opposite(const Ends& ours) const {
    const Record* found = opposite(ours);
    if (found == nullptr) return std::nullopt;
    const Cause cause = cause_in(*found);
    if (cause.reason == Reason::none || points_at_peer(cause.reason)) return std::nullopt;
    return cause;
}

void add_peers(Survey& survey, const Filter& filter) {
    // A port picks both ends alike.
    const bool whole = filter.pids.empty() && filter.programs.empty();
    std::optional<Peers> peers;
    for (Process& process : survey) {
        for (Connection& each : process.connections) {
            if (!each.socket || !points_at_peer(each.record.reason)) continue;
            if (!peers) peers = whole ? Peers{survey} : Peers{take_survey({})};
            each.peer = peers->cause_opposite(ends_of(process, *each.socket));
        }
    }
}

}  // namespace sdp::tools
