// Asks the other end of a connection why it is on TCP, where that end mirrors its four-tuple.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "tools/sdp/survey.h"

namespace sdp::tools {

struct Ends {
    std::string network, local, remote;

    // So that those which differ only in their namespace are neighbours.
    bool operator<(const Ends& other) const {
        return std::tie(local, remote, network) <
               std::tie(other.local, other.remote, other.network);
    }
};

class Peers {
public:
    explicit Peers(const Survey& everyone);

    // Nothing unless the other end has a record, and knows more than that nobody came.
    [[nodiscard]] std::optional<Cause> cause_opposite(const Ends& ours) const;

private:
    [[nodiscard]] const Record* opposite(const Ends& ours) const;

    std::map<Ends, Record> records_;
};

// Fills in Connection::peer. The other end need not pass the filter.
void add_peers(Survey& survey, const Filter& filter);

}  // namespace sdp::tools
