// Ordinary sockets and their addresses.
#include "tools/sdpperf/socket.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

namespace sdp::perf {
namespace {

// unix(7): a null byte and five hexadecimal digits.
constexpr std::size_t autobind_digits = 5;

Descriptor open_socket(const Address& address) {
    Descriptor socket{::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)};
    if (socket.get() < 0) throw_errno("cannot open a socket");
    return socket;
}

template <class Value>
void set_option(int fd, int level, int option, Value value) {
    if (::setsockopt(fd, level, option, &value, sizeof value) != 0) throw_errno("setsockopt");
}

[[noreturn]] void throw_errno_at(std::string_view what, const Address& address) {
    const int error = errno;
    throw std::system_error{error, std::generic_category(),
                            fmt::format("{} {}", what, address.text())};
}

}  // namespace

void throw_errno(std::string_view what) {
    const int error = errno;
    throw std::system_error{error, std::generic_category(), std::string{what}};
}

Descriptor::~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
}

std::vector<Address> Address::resolve(const std::string& host, std::uint32_t port) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = AI_NUMERICSERV;
    addrinfo* list = nullptr;
    if (const int error =
            ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list)) {
        throw std::runtime_error{fmt::format("cannot find '{}': {}", host, ::gai_strerror(error))};
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{list, ::freeaddrinfo};
    std::vector<Address> found;
    for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
        Address& address = found.emplace_back();
        address.size_ = entry->ai_addrlen;
        std::memcpy(&address.storage_, entry->ai_addr, entry->ai_addrlen);
    }
    return found;
}

Address Address::abstract_unix(std::uint32_t port) {
    sockaddr_un named{.sun_family = AF_UNIX, .sun_path = {}};
    fmt::format_to_n(&named.sun_path[1], autobind_digits, "{:05x}", port);
    Address address;
    std::memcpy(&address.storage_, &named, sizeof named);
    address.size_ = sizeof named.sun_family + (port == 0 ? 0 : 1 + autobind_digits);
    return address;
}

Address Address::local_of(int fd) {
    Address address;
    if (::getsockname(fd, address.data(), &address.size_) != 0) throw_errno("getsockname");
    return address;
}

Address Address::peer_of(int fd) {
    Address address;
    if (::getpeername(fd, address.data(), &address.size_) != 0) throw_errno("getpeername");
    return address;
}

std::string Address::host() const {
    if (family() == AF_UNIX) return "unix";
    std::array<char, NI_MAXHOST> digits{};
    ::getnameinfo(data(), size_, digits.data(), digits.size(), nullptr, 0, NI_NUMERICHOST);
    return digits.data();
}

std::uint32_t Address::port() const {
    switch (family()) {
        case AF_INET:
            return ntohs(reinterpret_cast<const sockaddr_in*>(data())->sin_port);
        case AF_INET6:
            return ntohs(reinterpret_cast<const sockaddr_in6*>(data())->sin6_port);
        default:
            return std::strtoul(&reinterpret_cast<const sockaddr_un*>(data())->sun_path[1], nullptr,
                                16);
    }
}

std::string Address::text() const {
    return family() == AF_INET6 ? fmt::format("[{}]:{}", host(), port())
                                : fmt::format("{}:{}", host(), port());
}

Descriptor listen_on(const Address& address, Buffers buffers) {
    Descriptor socket = open_socket(address);
    set_buffers(socket.get(), buffers);
    set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (::bind(socket.get(), address.data(), address.size()) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
        throw_errno_at("cannot listen on", address);
    }
    return socket;
}

Descriptor accept_from(int listener) {
    for (;;) {
        Descriptor socket{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)};
        if (socket.get() >= 0) return socket;
        if (errno != EINTR && errno != ECONNABORTED) throw_errno("accept");
    }
}

Descriptor connect_to(const Address& address, int timeout_seconds, Buffers buffers) {
    Descriptor socket = open_socket(address);
    set_buffers(socket.get(), buffers);
    if (timeout_seconds != 0) {
        set_option(socket.get(), SOL_SOCKET, SO_SNDTIMEO, timeval{timeout_seconds, 0});
    }
    if (::connect(socket.get(), address.data(), address.size()) != 0) {
        if (errno == EINPROGRESS) errno = ETIMEDOUT;
        throw_errno_at("cannot connect to", address);
    }
    return socket;
}

void set_buffers(int fd, Buffers buffers) {
    if (buffers.send != 0) set_option(fd, SOL_SOCKET, SO_SNDBUF, static_cast<int>(buffers.send));
    if (buffers.receive != 0)
        set_option(fd, SOL_SOCKET, SO_RCVBUF, static_cast<int>(buffers.receive));
}

Buffers buffers_of(int fd) {
    const auto size_of = [fd](int option) {
        unsigned bytes = 0;
        socklen_t size = sizeof bytes;
        if (::getsockopt(fd, SOL_SOCKET, option, &bytes, &size) != 0) throw_errno("getsockopt");
        return bytes;
    };
    return {size_of(SO_SNDBUF), size_of(SO_RCVBUF)};
}

void disable_nagle(int fd) { set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1); }

}  // namespace sdp::perf
