// The kernel's TCP sockets, as /proc lists them for a network namespace.
#include "tools/sdp/tcp_table.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <array>
#include <charconv>
#include <fstream>
#include <sstream>

namespace sdp::tools {
namespace {

constexpr std::string_view listen_state = "0A";

std::uint32_t from_hex(std::string_view digits) {
    std::uint32_t value = 0;
    std::from_chars(digits.begin(), digits.end(), value, 16);
    return value;
}

// The kernel prints an address as one or four 32-bit words, each in the host's byte order.
SocketAddress parse_address(std::string_view field) {
    const std::size_t colon = field.find(':');
    std::array<std::uint32_t, 4> words{};
    for (std::size_t i = 0; i < words.size() && 8 * i < colon; ++i) {
        words[i] = from_hex(field.substr(8 * i, 8));
    }
    const int port = static_cast<int>(from_hex(field.substr(colon + 1)));
    // A mapped address is shown as IPv4, so that a connection's two ends read alike.
    const bool mapped = colon > 8 && words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff);
    const bool ipv4 = colon == 8 || mapped;
    std::array<char, INET6_ADDRSTRLEN> host{};
    ::inet_ntop(ipv4 ? AF_INET : AF_INET6, &words[mapped ? 3 : 0], host.data(), host.size());
    return {
        ipv4 ? fmt::format("{}:{}", host.data(), port) : fmt::format("[{}]:{}", host.data(), port),
        port};
}

}  // namespace

TcpTable read_tcp_table(const std::filesystem::path& process) {
    TcpTable table;
    for (const char* name : {"net/tcp", "net/tcp6"}) {
        std::ifstream file{process / name};
        for (std::string line; std::getline(file, line);) {
            std::istringstream fields{line};
            std::string local, remote, state, other;
            std::uint64_t inode = 0;
            fields >> other >> local >> remote >> state;
            fields >> other >> other >> other >> other >> other >> inode;
            if (inode == 0) continue;  // the heading, or TIME_WAIT
            table[inode] = {parse_address(local), parse_address(remote), state == listen_state};
        }
    }
    return table;
}

}  // namespace sdp::tools
