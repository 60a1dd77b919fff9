// A `use` rule, and what it matches.
#pragma once

#include <sys/socket.h>

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "config/settings.h"

namespace sdp::config {

enum class Family : std::uint8_t { tcp, both, sdp };
enum class Role : std::uint8_t { server, client };

inline constexpr std::array<std::string_view, 3> family_names{"tcp", "both", "sdp"};
// A synonym stands two places after its role.
inline constexpr std::array<std::string_view, 4> role_names{"server", "client", "listen",
                                                            "connect"};

// IPv4 is held in its IPv4-mapped form, so that one rule covers both spellings of an address.
using IpAddress = std::array<std::uint8_t, 16>;

struct Endpoint {
    IpAddress address{};
    std::uint16_t port = 0;

    // Empty for null, and for families other than IPv4 and IPv6.
    static std::optional<Endpoint> from(const sockaddr* address) noexcept;
};

struct EndpointPattern {
    IpAddress address{};
    unsigned prefix_bits = 0;
    std::uint16_t first_port = 0;
    std::uint16_t last_port = UINT16_MAX;

    // Reads ADDRESS[/BITS]:PORTS. Returns what is wrong with it, or an empty string.
    std::string parse(std::string_view text);
    [[nodiscard]] std::string show() const;
    [[nodiscard]] bool matches(const Endpoint& endpoint) const noexcept;
    [[nodiscard]] bool matches_all() const noexcept {
        return prefix_bits == 0 && first_port == 0 && last_port == UINT16_MAX;
    }
};

struct Rule {
    int line = 0;
    Family family = Family::both;
    Role role = Role::server;
    std::string program;  // an fnmatch pattern
    EndpointPattern endpoints;
    std::bitset<setting_count> chosen;  // the settings that the rule itself names
    Settings settings;

    [[nodiscard]] bool covers(Role asked_role, std::string_view asked_program) const noexcept;
};

}  // namespace sdp::config
