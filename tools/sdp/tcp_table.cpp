// The kernel's TCP sockets, as /proc lists them for a network namespace.
#include "tools/sdp/tcp_table.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <array>
#include <bit>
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

using AddressWords = std::array<std::uint32_t, 4>;

SocketAddress make_address(const AddressWords& words, bool one_word, int port) {
    // A mapped address is shown as IPv4, so that a connection's two ends read alike.
    const bool mapped = !one_word && words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff);
    const bool ipv4 = one_word || mapped;
    std::array<char, INET6_ADDRSTRLEN> host{};
    ::inet_ntop(ipv4 ? AF_INET : AF_INET6, &words[mapped ? 3 : 0], host.data(), host.size());
    return {
        ipv4 ? fmt::format("{}:{}", host.data(), port) : fmt::format("[{}]:{}", host.data(), port),
        port};
}

// The kernel prints an address as one or four 32-bit words, each in the host's byte order.
SocketAddress parse_address(std::string_view field) {
    const std::size_t colon = field.find(':');
    AddressWords words{};
    for (std::size_t i = 0; i < words.size() && 8 * i < colon; ++i) {
        words[i] = from_hex(field.substr(8 * i, 8));
    }
    return make_address(words, colon <= 8, static_cast<int>(from_hex(field.substr(colon + 1))));
}

}  // namespace

SocketAddress address_of(const RecordedAddress& recorded) {
    return make_address(std::bit_cast<AddressWords>(recorded.host), false,
                        recorded.port[0] << 8 | recorded.port[1]);
}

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
