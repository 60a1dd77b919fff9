// Finds the preloaded processes that this user may see, and their connections. Any process may end
// between two steps, so a failure to read /proc only leaves that process out.
#include "tools/sdp/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <map>
#include <memory>

#include "config/words.h"
#include "os/small_file.h"
#include "tools/sdp/fd.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

// The entries that are numbers, in rising order.
std::vector<int> numbers_in(const fs::path& directory) {
    const auto close_listing = [](DIR* listing) { ::closedir(listing); };
    const std::unique_ptr<DIR, decltype(close_listing)> listing{::opendir(directory.c_str())};
    std::vector<int> numbers;
    while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
        if (const auto number = config::parse_number(entry->d_name, INT_MAX)) {
            numbers.push_back(static_cast<int>(*number));
        }
    }
    std::ranges::sort(numbers);
    return numbers;
}

std::string link_target(const fs::path& link) {
    std::error_code ignored;
    return fs::read_symlink(link, ignored);
}

// The last number on the NSpid line. A container's processes know themselves by that one.
int pid_in_own_namespace(const fs::path& process, int pid) {
    std::ifstream status{process / "status"};
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("NSpid:")) return std::stoi(line.substr(line.rfind('\t')));
    }
    return pid;
}

// Merely opening some files has effects, so the descriptor is pinned and looked at again first.
Fd open_if_memfd(const fs::path& link, std::string_view name) {
    const std::string target = fmt::format("/memfd:{} (deleted)", name);
    if (link_target(link) != target) return {};
    const Fd pinned{::open(link.c_str(), O_PATH | O_CLOEXEC)};
    const std::string again = fmt::format("/proc/self/fd/{}", pinned.get());
    if (link_target(again) != target) return {};
    return Fd{::open(again.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
}

struct FoundTable {
    int pid;
    fs::path folder;
    Fd fd;
    RecordTableCopy copy;
};

std::optional<FoundTable> find_record_table(int pid) {
    const fs::path folder = fmt::format("/proc/{}", pid);
    const std::vector<int> descriptors = numbers_in(folder / "fd");
    // The library's descriptors sit high.
    for (auto number = descriptors.rbegin(); number != descriptors.rend(); ++number) {
        Fd fd = open_if_memfd(folder / "fd" / std::to_string(*number), record_table_name);
        if (!fd) continue;
        auto copy = read_record_table(fd.get());
        // `sdp run --summary` holds other processes' record tables, as does a child just after
        // vfork.
        if (copy && copy->own_pid == pid_in_own_namespace(folder, pid)) {
            return FoundTable{pid, folder, std::move(fd), std::move(*copy)};
        }
    }
    return std::nullopt;
}

Fd find_family_totals(int pid) {
    const fs::path folder = fmt::format("/proc/{}/fd", pid);
    const std::vector<int> descriptors = numbers_in(folder);
    for (auto number = descriptors.rbegin(); number != descriptors.rend(); ++number) {
        if (Fd fd = open_if_memfd(folder / std::to_string(*number), family_totals_name)) return fd;
    }
    return {};
}

// Reads each network namespace's table once.
class SocketFinder {
public:
    // By serial.
    std::map<std::uint32_t, TcpSocket> sockets_of(const FoundTable& published) {
        std::map<std::uint32_t, TcpSocket> sockets;
        if (published.copy.records.empty()) return sockets;
        const auto [table, fresh] = tables_.try_emplace(network_of(published.pid));
        if (fresh || table->second.empty()) table->second = read_tcp_table(published.folder);
        for (const Record& record : published.copy.records) {
            const std::string target =
                link_target(published.folder / "fd" / std::to_string(record.fd));
            if (!target.starts_with("socket:[")) continue;
            const auto socket = table->second.find(std::stoull(target.substr(8)));
            if (socket != table->second.end()) sockets.emplace(record.serial, socket->second);
        }
        return sockets;
    }

private:
    std::map<std::string, TcpTable> tables_;
};

bool admits_pid(const Filter& filter, int pid) {
    return filter.pids.empty() || std::ranges::count(filter.pids, pid) != 0;
}

bool admits_program(const Filter& filter, const std::string& program) {
    return filter.programs.empty() || std::ranges::any_of(filter.programs, [&](const auto& glob) {
               return glob == program || ::fnmatch(glob.c_str(), program.c_str(), 0) == 0;
           });
}

bool admits_ports(const Filter& filter, const std::optional<TcpSocket>& socket) {
    return filter.ports.empty() || std::ranges::any_of(filter.ports, [&](int port) {
               return socket && (socket->local.port == port || socket->remote.port == port);
           });
}

bool is_connection(const Connection& connection) {
    if (connection.socket) return !connection.socket->listening;
    const Record& record = connection.record;
    return record.was_offloaded != 0 || record.sent.tcp != 0 || record.received.tcp != 0;
}

std::optional<Process> look_at(const FoundTable& published, const Filter& filter,
                               SocketFinder& finder) {
    // A descriptor's number belongs to a Record only if that is still there after the look-up.
    const auto sockets = finder.sockets_of(published);
    const auto copy = read_record_table(published.fd.get());
    if (!copy) return std::nullopt;
    Process process{.pid = published.pid,
                    .program = copy->program,
                    .config_error = copy->config_error,
                    .connections = {},
                    .closed = copy->closed,
                    .sent = copy->sent,
                    .received = copy->received,
                    .unlisted = copy->unlisted,
                    .seen = std::chrono::steady_clock::now(),
                    .network = network_of(published.pid),
                    .pid_namespace = link_target(published.folder / "ns/pid"),
                    .has_workers = copy->has_workers,
                    .worker = copy->worker};
    for (const Record& record : copy->records) {
        Connection connection{.record = record, .socket = std::nullopt};
        if (const auto found = sockets.find(record.serial); found != sockets.end()) {
            connection.socket = found->second;
        }
        if (is_connection(connection) && admits_ports(filter, connection.socket)) {
            process.connections.push_back(std::move(connection));
        }
    }
    if (!filter.ports.empty() && process.connections.empty()) return std::nullopt;
    std::ranges::sort(process.connections, {}, [](const auto& each) { return each.record.serial; });
    return process;
}

BytesByMode per_second(const BytesByMode& later, const BytesByMode& earlier, double seconds) {
    BytesByMode rate{};
    for (const auto& [name, bytes] : carriers) {
        const auto moved =
            static_cast<double>(later.*bytes - std::min(later.*bytes, earlier.*bytes));
        rate.*bytes = static_cast<std::uint64_t>(std::min(moved / seconds, 1e18));
    }
    return rate;
}

}  // namespace

std::string_view Connection::fabric() const {
    if (!offloaded()) return "none";
    return record.fabric == FabricKind::verbs ? "verbs" : "shm";
}

Survey take_survey(const Filter& filter) {
    Survey survey;
    SocketFinder finder;
    for (const int pid : numbers_in("/proc")) {
        if (!admits_pid(filter, pid)) continue;
        const auto published = find_record_table(pid);
        if (!published || !admits_program(filter, published->copy.program)) continue;
        if (auto process = look_at(*published, filter, finder))
            survey.push_back(std::move(*process));
    }
    return survey;
}

std::string network_of(int pid) { return link_target(fmt::format("/proc/{}/ns/net", pid)); }

std::optional<std::uint64_t> namespace_number(std::string_view name) {
    return os::leading_number(name.substr(name.find('[') + 1));
}

const Process* find_process(const Survey& survey, int pid) {
    const auto process = std::ranges::lower_bound(survey, pid, {}, &Process::pid);
    return process != survey.end() && process->pid == pid ? &*process : nullptr;
}

Families find_families(const Filter& filter) {
    Families families;
    for (const int pid : numbers_in("/proc")) {
        if (!admits_pid(filter, pid)) continue;
        const Fd fd = find_family_totals(pid);
        struct stat status {};
        if (!fd || ::fstat(fd.get(), &status) != 0) continue;
        if (!families.contains(status.st_ino)) {
            auto totals = read_family_totals(fd.get());
            if (!totals) continue;
            families[status.st_ino].totals = std::move(*totals);
        }
        families[status.st_ino].members.push_back(pid);
    }
    std::erase_if(families, [&](const auto& each) {
        return !admits_program(filter, each.second.totals.program);
    });
    return families;
}

std::vector<Worker> running_workers(const Survey& survey, const Filter& filter) {
    std::vector<Worker> workers;
    for (const Process& process : survey) {
        if (process.worker) workers.push_back(*process.worker);
    }
    if (filter.admits_all()) return workers;
    for (const int pid : numbers_in("/proc")) {
        if (find_process(survey, pid) != nullptr) continue;
        const auto published = find_record_table(pid);
        if (published && published->copy.worker) workers.push_back(*published->copy.worker);
    }
    return workers;
}

void add_rates(Survey& later, const Survey& earlier) {
    for (Process& process : later) {
        const Process* before = find_process(earlier, process.pid);
        if (before == nullptr) continue;
        const double seconds = std::chrono::duration<double>{process.seen - before->seen}.count();
        std::map<std::uint32_t, Record> old;
        for (const Connection& each : before->connections) old[each.record.serial] = each.record;
        for (Connection& each : process.connections) {
            const auto from = old.find(each.record.serial);
            if (from == old.end()) continue;
            each.sent_per_second = per_second(each.record.sent, from->second.sent, seconds);
            each.received_per_second =
                per_second(each.record.received, from->second.received, seconds);
        }
    }
}

}  // namespace sdp::tools
