// The doctor's checks for connections between hosts.
#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "fabric/verbs/depot.h"
#include "fabric/verbs/host.h"
#include "sdp/meeting/verbs_key.h"
#include "tools/common/text.h"
#include "tools/sdp/doctor.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;
namespace verbs = fabric::verbs;

constexpr rlim_t ample_locked_bytes = rlim_t{64} << 20;

std::set<fs::path> entries_of(const fs::path& folder) {
    std::error_code absent;
    return {fs::directory_iterator{folder, absent}, fs::directory_iterator{}};
}

std::string first_line(const fs::path& file) {
    std::ifstream stream{file};
    std::string line;
    std::getline(stream, line);
    return line;
}

std::string without_colons(std::string text) {
    std::erase(text, ':');
    return text;
}

// RoCE names its interfaces in the GID table, and iWARP's GID is its interface's own address.
// IPoIB's hang off the same PCI device.
std::set<std::string> interfaces_of(const fs::path& device, const fs::path& port) {
    std::set<std::string> names{first_line(device / "parent")};
    for (const fs::path& entry : entries_of(port / "gid_attrs/ndevs"))
        names.insert(first_line(entry));
    for (const fs::path& entry : entries_of(device / "device/net")) names.insert(entry.filename());
    const std::string gid = without_colons(first_line(port / "gids/0"));
    for (const fs::path& entry : entries_of("/sys/class/net")) {
        const std::string address = without_colons(first_line(entry / "address"));
        if (address.find_first_not_of('0') != std::string::npos && gid.starts_with(address))
            names.insert(entry.filename());
    }
    return names;
}

std::vector<std::string> addresses_on(const std::set<std::string>& interfaces) {
    std::vector<std::string> addresses;
    ifaddrs* list = nullptr;
    if (::getifaddrs(&list) != 0) return addresses;
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || !interfaces.contains(entry->ifa_name)) continue;
        const socklen_t size =
            entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        std::array<char, NI_MAXHOST> host{};
        const int error = ::getnameinfo(entry->ifa_addr, size, host.data(), host.size(), nullptr, 0,
                                        NI_NUMERICHOST);
        const bool link_local = std::strchr(host.data(), '%') != nullptr;
        if (error == 0 && !link_local) addresses.emplace_back(host.data());
    }
    ::freeifaddrs(list);
    return addresses;
}

Finding check_port(const fs::path& device, const fs::path& port,
                   const std::vector<std::string>& addresses, Verdict bad) {
    const std::string name = device.filename().string() + " port " + port.filename().string();
    if (!first_line(port / "state").ends_with(": ACTIVE")) {
        return {"RDMA device", bad, name + " is down", "Check its link with 'rdma link'."};
    }
    // Another kind, such as EFA's or usNIC's, has no reliable connections by rdma_cm.
    const std::string kind = first_line(device / "node_type");
    if (!kind.ends_with(": CA") && !kind.ends_with(": RNIC")) {
        return {"RDMA device", bad, name + " is neither InfiniBand, RoCE nor iWARP",
                "libsdp cannot use it."};
    }
    if (addresses.empty()) {
        return {"RDMA device", bad, name + " has no IP address",
                "Give its interface one: only connections between such addresses use RDMA."};
    }
    return {"RDMA device", Verdict::ok, fmt::format("{} has {}", name, fmt::join(addresses, ", "))};
}

Finding check_access(Verdict bad) {
    if (!verbs::load_libraries()) {
        return {"RDMA access", bad, "librdmacm.so.1 cannot be loaded, or is too old",
                "Install librdmacm1 and ibverbs-providers."};
    }
    if (!verbs::fork_is_safe()) {
        return {"RDMA access", bad, "in this kernel, fork can take pinned pages from the card",
                "Use Linux 5.12 or later."};
    }
    if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) {
        return {"RDMA access", bad,
                fmt::format("/dev/infiniband/rdma_cm: {}", std::strerror(errno)),
                "Run 'modprobe rdma_ucm'. A container needs the devices in /dev/infiniband."};
    }
    return {"RDMA access", Verdict::ok,
            "the libraries load, and /dev/infiniband/rdma_cm is open to us"};
}

// Only this shows a missing provider, a closed device file or a card that lacks something.
Finding check_queue_pair(const fs::path& device, const std::string& address, Verdict bad) {
    const std::string subject = "RDMA trial";
    verbs::Address own{.v6 = {}};
    own.any.sa_family = address.find(':') == std::string::npos ? AF_INET : AF_INET6;
    ::inet_pton(
        own.any.sa_family, address.c_str(),
        own.any.sa_family == AF_INET ? static_cast<void*>(&own.v4.sin_addr) : &own.v6.sin6_addr);
    switch (verbs::try_device(own)) {
        case verbs::Failure::none:
            return {subject, Verdict::ok, "a queue pair can be made for " + address};
        case verbs::Failure::locked_memory:
            return {subject, bad, "too little locked memory for one connection",
                    "Raise 'ulimit -l'."};
        default:
            if (first_line(device / "node_type").ends_with(": RNIC") &&
                !verbs::port_mapper_runs()) {
                return {subject, bad,
                        "no queue pair can be made for " + address + ", and iwpmd does not run",
                        "An iWARP card needs it on both hosts, from rdma-core, and UDP port 3935. "
                        "Also check that /dev/infiniband/uverbs* is open to this user."};
            }
            return {subject, bad, "no queue pair can be made for " + address,
                    "Install ibverbs-providers, check that /dev/infiniband/uverbs* is open to this "
                    "user, and try 'ibv_devinfo'."};
    }
}

// A source may have no more under way than it could replay on TCP.
Finding check_window(Verdict bad) {
    constexpr std::uint64_t ample = 200 << 10;  // a little under the usual default
    const std::string limit = first_line("/proc/sys/net/core/wmem_max");
    if (std::strtoull(limit.c_str(), nullptr, 10) >= ample)
        return {"RDMA window", Verdict::ok, "net.core.wmem_max is " + limit};
    return {"RDMA window", bad,
            "net.core.wmem_max is " + limit + ", so one stream cannot fill a fast link",
            "Set it to 4194304."};
}

Finding check_timestamps(Verdict bad) {
    if (!timestamps_are_off()) return {"RDMA proof", Verdict::ok, "TCP timestamps are on"};
    return {"RDMA proof", bad, "TCP timestamps are off, so no connection can be proven",
            "Set net.ipv4.tcp_timestamps to 1."};
}

Finding check_locked_memory(Verdict bad) {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) return {"locked memory", Verdict::ok, "unlimited"};
    const std::string size = short_bytes(static_cast<double>(limit.rlim_cur));
    if (limit.rlim_cur >= ample_locked_bytes) return {"locked memory", Verdict::ok, size};
    return {"locked memory", bad, "the limit of " + size + " leaves room for few RDMA connections",
            "Raise 'ulimit -l', or set LimitMEMLOCK=infinity in the service's unit."};
}

bool holds_key(const std::string& path) {
    std::ifstream file{path};
    std::size_t digits = 0;
    for (char c = 0; file >> c; ++digits) {
        if (std::isxdigit(static_cast<unsigned char>(c)) == 0) return false;
    }
    return digits == 2 * sizeof(SharedKey);
}

Finding check_key(const config::Config& config, Verdict bad) {
    const std::string path = config.key_file();
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || ::access(path.c_str(), R_OK) != 0) {
        if (config.values().connection.trust_fabric) {
            return {"key", Verdict::ok, "none; trust_fabric allows RDMA without one"};
        }
        return {"key", bad, fmt::format("{}: {}", path, std::strerror(errno)),
                "For RDMA, run 'sdp keygen' as this user, and copy the key to the other hosts."};
    }
    if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
        return {"key", Verdict::warning, path + " is open to other users, so it is not used",
                "Run 'chmod 600' on it."};
    }
    if (!S_ISREG(status.st_mode) || !holds_key(path)) {
        return {"key", Verdict::warning, path + " does not hold a key, so it is not used",
                "Copy the other hosts' key here, or run 'sdp keygen --force'."};
    }
    return {"key", Verdict::ok, path};
}

}  // namespace

bool timestamps_are_off() { return first_line("/proc/sys/net/ipv4/tcp_timestamps") == "0"; }

Findings check_rdma(const config::Config& config, Verdict bad) {
    // Whoever has a device means to use it.
    if (!entries_of("/sys/class/infiniband").empty()) bad = Verdict::warning;
    Findings findings;
    std::vector<std::pair<fs::path, std::string>> first_addresses;
    for (const fs::path& device : entries_of("/sys/class/infiniband")) {
        for (const fs::path& port : entries_of(device / "ports")) {
            const std::vector<std::string> addresses = addresses_on(interfaces_of(device, port));
            findings.push_back(check_port(device, port, addresses, bad));
            if (findings.back().verdict == Verdict::ok)
                first_addresses.emplace_back(device, addresses.front());
        }
    }
    if (findings.empty()) {
        findings.push_back({"RDMA device", bad, "none, so connections to other hosts stay on TCP",
                            "One host needs none. To try RDMA without a card, run 'rdma link add "
                            "rxe0 type rxe netdev INTERFACE'."});
    } else {
        findings.push_back(check_access(bad));
        if (findings.back().verdict == Verdict::ok) {
            for (const auto& [device, address] : first_addresses)
                findings.push_back(check_queue_pair(device, address, bad));
        }
        findings.push_back(check_timestamps(bad));
        findings.push_back(check_window(bad));
    }
    findings.push_back(check_locked_memory(bad));
    findings.push_back(check_key(config, bad));
    return findings;
}

}  // namespace sdp::tools
