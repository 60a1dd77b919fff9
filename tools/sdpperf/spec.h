// What one run measures.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sdp::perf {

enum class Test : std::uint8_t { stream, maerts, rr, crr };
// `inherit` leaves the environment alone; `tcp` takes the library out of it.
enum class Mode : std::uint8_t { inherit, tcp, bcopy, srcavail, sinkavail, automatic };
enum class Calls : std::uint8_t { blocking, spin, asio };
enum class Receiver : std::uint8_t { early, late };
enum class Role : std::uint8_t { client, server };

// Each overload lists its enumeration's names in order.
constexpr auto names_of(Test) {
    return std::to_array<std::string_view>({"TCP_STREAM", "TCP_MAERTS", "TCP_RR", "TCP_CRR"});
}
constexpr auto names_of(Mode) {
    return std::to_array<std::string_view>(
        {"inherit", "tcp", "bcopy", "srcavail", "sinkavail", "auto"});
}
constexpr auto names_of(Calls) {
    return std::to_array<std::string_view>({"blocking", "spin", "asio"});
}
constexpr auto names_of(Receiver) { return std::to_array<std::string_view>({"early", "late"}); }
constexpr auto names_of(Role) { return std::to_array<std::string_view>({"client", "server"}); }

template <class Enum>
constexpr std::string_view name(Enum value) {
    return names_of(value).at(static_cast<std::size_t>(value));
}

// Ignores letter case. Throws, listing the choices, if `text` is not among them.
std::size_t index_of_choice(std::span<const std::string_view> choices, std::string_view text);

template <class Enum>
Enum parse_choice(std::string_view text) {
    return static_cast<Enum>(index_of_choice(names_of(Enum{}), text));
}

inline constexpr std::uint16_t default_port = 12866;
inline constexpr std::size_t max_message_bytes = std::size_t{256} << 20;
inline constexpr std::size_t max_buffer_bytes = std::size_t{1} << 30;  // over all connections
inline constexpr std::size_t max_connections = 256;
inline constexpr double max_seconds = 3600;
inline constexpr std::size_t max_delay_us = 1'000'000;
inline constexpr std::size_t max_burst = 65'535;
inline constexpr int any_cpu = -1;

// SO_SNDBUF and SO_RCVBUF. 0 leaves one to the kernel.
struct Buffers {
    std::size_t send = 0, receive = 0;
    bool operator==(const Buffers&) const = default;
};

struct Spec {
    Test test = Test::stream;
    Mode client_mode = Mode::inherit;
    Mode server_mode = Mode::inherit;
    Calls calls = Calls::blocking;
    Receiver receiver = Receiver::early;
    std::size_t send_bytes = 64 << 10;     // a stream's write, or a request
    std::size_t receive_bytes = 64 << 10;  // a stream's read, or a response
    std::size_t connections = 1;
    double seconds = 2;
    double warmup_seconds = 0.1;
    std::size_t late_by_us = 20;
    std::size_t interval_us = 0;
    int client_cpu = any_cpu;
    int server_cpu = any_cpu;
    bool verify = false;
    bool nagle = false;
    bool unix_sockets = false;
    std::size_t burst = 0;  // requests under way, beyond the one
    Buffers client_buffers, server_buffers;
    bool client_host_cpu = false;  // measure the whole host's
    bool server_host_cpu = false;
    double interim_seconds = 0;  // 0 for no interim results

    bool is_stream() const { return test == Test::stream || test == Test::maerts; }
    // The end that sends first, keeps the time, and says which message is the last.
    Role leader() const { return test == Test::maerts ? Role::server : Role::client; }
    Mode mode(Role role) const { return role == Role::client ? client_mode : server_mode; }
    int cpu(Role role) const { return role == Role::client ? client_cpu : server_cpu; }
    Buffers buffers(Role role) const {
        return role == Role::client ? client_buffers : server_buffers;
    }
    bool host_cpu(Role role) const {
        return role == Role::client ? client_host_cpu : server_host_cpu;
    }
    // How long a run may take before it counts as stuck.
    double deadline_seconds() const;
};

// Throws if a value is out of range. A server applies it to whatever a client asks for.
void validate(const Spec& spec);

}  // namespace sdp::perf
