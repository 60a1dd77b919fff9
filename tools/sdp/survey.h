// Finds the preloaded processes that this user may see, and their connections.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/common/record_fields.h"
#include "tools/sdp/record_table_reader.h"
#include "tools/sdp/tcp_table.h"

namespace sdp::tools {

struct Connection {
    Record record{};
    std::optional<TcpSocket> socket;  // unknown once it is reset, or its descriptor is closed
    BytesByMode sent_per_second{}, received_per_second{};
    std::optional<Cause> peer{};  // what the other end says, if it knows better; see peers.h

    [[nodiscard]] bool offloaded() const { return record.sending != 0 || record.receiving != 0; }
    // What carries it at present: "shm", "verbs", or "none" on TCP.
    [[nodiscard]] std::string_view fabric() const;
};

struct Process {
    int pid = 0;
    std::string program;
    std::string config_error;
    std::vector<Connection> connections;
    Outcomes closed;
    BytesByMode sent{}, received{};  // by all its connections ever, whatever the filter
    std::uint64_t unlisted = 0;
    std::chrono::steady_clock::time_point seen;
    std::string network, pid_namespace;  // as /proc names them: "net:[4026531840]"
    bool has_workers = false;
    std::optional<Worker> worker;
};

// An empty list admits everything.
struct Filter {
    std::vector<int> pids;
    std::vector<std::string> programs;  // fnmatch patterns
    std::vector<int> ports;             // at either end

    [[nodiscard]] bool admits_all() const {
        return pids.empty() && programs.empty() && ports.empty();
    }
};

// In order of pid.
using Survey = std::vector<Process>;

Survey take_survey(const Filter& filter);
// Null if it is not there.
const Process* find_process(const Survey& survey, int pid);
void add_rates(Survey& later, const Survey& earlier);
// Empty if the process has gone.
std::string network_of(int pid);
// The number in such a name.
std::optional<std::uint64_t> namespace_number(std::string_view name);

struct Family {
    FamilyCopy totals;
    std::vector<int> members;  // those that the filter's pids admit
};

// By Membership::family.
using Families = std::map<std::uint64_t, Family>;

Families find_families(const Filter& filter);
// The survey's, and those that its filter has left out.
std::vector<Worker> running_workers(const Survey& survey, const Filter& filter);

}  // namespace sdp::tools
