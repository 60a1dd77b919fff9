// The doctor's checks for connections between hosts.
#include <dlfcn.h>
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

#include "sdp/meeting/verbs_key.h"
#include "tools/common/text.h"
#include "tools/sdp/doctor.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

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

// RoCE and iWARP name their interfaces in the GID table; IPoIB's hang off the same PCI device.
std::set<std::string> interfaces_of(const fs::path& device, const fs::path& port) {
    std::set<std::string> names{first_line(device / "parent")};
    for (const fs::path& entry : entries_of(port / "gid_attrs/ndevs"))
        names.insert(first_line(entry));
    for (const fs::path& entry : entries_of(device / "device/net")) names.insert(entry.filename());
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

Finding check_port(const fs::path& device, const fs::path& port, Verdict bad) {
    const std::string name = device.filename().string() + " port " + port.filename().string();
    if (!first_line(port / "state").ends_with(": ACTIVE")) {
        return {"RDMA device", bad, name + " is down", "Check its link with 'rdma link'."};
    }
    const std::vector<std::string> addresses = addresses_on(interfaces_of(device, port));
    if (addresses.empty()) {
        return {"RDMA device", bad, name + " has no IP address",
                "Give its interface one: only connections between such addresses use RDMA."};
    }
    return {"RDMA device", Verdict::ok, fmt::format("{} has {}", name, fmt::join(addresses, ", "))};
}

Finding check_access(Verdict bad) {
    for (const char* library : {"libibverbs.so.1", "librdmacm.so.1"}) {
        if (::dlopen(library, RTLD_LAZY) != nullptr) continue;
        return {"RDMA access", bad, fmt::format("{} cannot be loaded", library),
                "Install librdmacm1 and ibverbs-providers."};
    }
    if (::access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0) {
        return {"RDMA access", bad,
                fmt::format("/dev/infiniband/rdma_cm: {}", std::strerror(errno)),
                "Run 'modprobe rdma_ucm'. A container needs the devices in /dev/infiniband."};
    }
    return {"RDMA access", Verdict::ok,
            "the libraries load, and /dev/infiniband/rdma_cm is open to us"};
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

Findings check_rdma(const config::Config& config, Verdict bad) {
    Findings findings;
    for (const fs::path& device : entries_of("/sys/class/infiniband")) {
        for (const fs::path& port : entries_of(device / "ports")) {
            findings.push_back(check_port(device, port, bad));
        }
    }
    if (findings.empty()) {
        findings.push_back({"RDMA device", bad, "none, so connections to other hosts stay on TCP",
                            "One host needs none. To try RDMA without a card, run 'rdma link add "
                            "rxe0 type rxe netdev INTERFACE'."});
    } else {
        findings.push_back(check_access(bad));
    }
    findings.push_back(check_locked_memory(bad));
    findings.push_back(check_key(config, bad));
    return findings;
}

}  // namespace sdp::tools
