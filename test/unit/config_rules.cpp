// Which rule a connection matches, and which settings it gets.
#include <arpa/inet.h>
#include <netinet/in.h>

#include <cstdlib>
#include <string>

#include "config/config.h"
#include "test/support/catch.h"

using namespace sdp::config;

namespace {

Decision decide(const Config& config, Role role, std::string_view program, const std::string& host,
                std::uint16_t port) {
    sockaddr_in ipv4{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {}, .sin_zero = {}};
    if (inet_pton(AF_INET, host.c_str(), &ipv4.sin_addr) == 1) {
        return config.decide(role, program, reinterpret_cast<sockaddr*>(&ipv4));
    }
    sockaddr_in6 ipv6{};
    ipv6.sin6_family = AF_INET6;
    ipv6.sin6_port = htons(port);
    REQUIRE(inet_pton(AF_INET6, host.c_str(), &ipv6.sin6_addr) == 1);
    return config.decide(role, program, reinterpret_cast<sockaddr*>(&ipv6));
}

}  // namespace

TEST_CASE("an address pattern matches its network and ports only", "[config]") {
    const auto [pattern, host, port, matches] =
        GENERATE(table<std::string, std::string, int, bool>({
            {"10.1.2.3/24:*", "10.1.2.200", 1, true},
            {"10.1.2.3/24:*", "10.1.3.3", 1, false},
            {"10.1.2.3/24:*", "::ffff:10.1.2.9", 1, true},
            {"10.1.2.128/25:*", "10.1.2.127", 1, false},
            {"10.1.2.128/25:*", "10.1.2.255", 1, true},
            {"10.1.2.3:*", "10.1.2.2", 1, false},
            {"10.1.2.3/0:*", "192.0.2.1", 1, true},
            {"10.1.2.3/0:*", "::1", 1, false},
            {"0.0.0.0:80", "192.0.2.1", 80, true},
            {"0.0.0.0:80", "::1", 80, false},
            {"FE80::/10:*", "febf::1", 1, true},
            {"FE80::/10:*", "fec0::1", 1, false},
            {"1234:5678::0/64:*", "1234:5678::9", 1, true},
            {"[::1]:80", "::1", 80, true},
            {"::1:80", "::2", 80, false},
            {":::80", "192.0.2.1", 80, true},
            {"*:22-25", "::1", 21, false},
            {"*:22-25", "::1", 22, true},
            {"*:22-25", "::1", 25, true},
            {"*:22-25", "::1", 26, false},
        }));
    CAPTURE(pattern, host, port);
    const Config config = Config::from_text("use tcp client * " + pattern, "f");
    REQUIRE_FALSE(config.failed());
    CHECK(decide(config, Role::client, "x", host, port).rule_line == (matches ? 1 : 0));
}

TEST_CASE("the first rule that fits the role, program and address wins", "[config]") {
    const Config config = Config::from_text(
        "use tcp server ttcp* *:22-25\n"
        "use sdp server tt[a-c]p *:*\n"
        "use tcp client 1234 *:*\n",
        "f");
    CHECK(decide(config, Role::server, "ttcp", "::1", 22).family == Family::tcp);
    CHECK(decide(config, Role::server, "ttcp", "::1", 26).family == Family::sdp);
    CHECK(decide(config, Role::server, "ttcp2", "::1", 26).family == Family::both);
    CHECK(decide(config, Role::server, "TTCP", "::1", 22).rule_line == 0);
    CHECK(decide(config, Role::client, "ttcp", "::1", 22).rule_line == 0);

    CHECK(config.needs_address(Role::server, "ttcp"));
    CHECK_FALSE(config.needs_address(Role::server, "ttap"));
    CHECK_FALSE(config.needs_address(Role::client, "1234"));
    CHECK(config.decide(Role::client, "1234", nullptr).rule_line == 3);
}

TEST_CASE("a rule inherits what it does not set, wherever the set line stands", "[config]") {
    const Config config = Config::from_text(
        "set mode bcopy\n"
        "use both server * *:* mode=auto sinkavail_threshold=1 M shared_copy=no\n"
        "use sdp client * *:*\n"
        "set spin_us 7\n",
        "f");
    const Settings server = *config.decide(Role::server, "x", nullptr).settings;
    CHECK(server.mode == Mode::automatic);
    CHECK(server.sinkavail_threshold == 1U << 20);
    CHECK_FALSE(server.shared_copy);
    CHECK(server.spin_us == 7);
    CHECK(server.offload_after == Settings{}.offload_after);
    const Settings client = *config.decide(Role::client, "x", nullptr).settings;
    CHECK(client.mode == Mode::bcopy);
    CHECK(client.offload_after == 0);
}

TEST_CASE("the last of 10,000 rules is found", "[config]") {
    std::string text;
    for (int port = 1; port <= 10'000; ++port) {
        text += "use tcp client * *:" + std::to_string(port) + '\n';
    }
    CHECK(decide(Config::from_text(text, "f"), Role::client, "x", "::1", 10'000).rule_line ==
          10'000);
}
