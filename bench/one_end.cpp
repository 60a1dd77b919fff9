// A server or a client of short connections, for ends that start apart. The client prints JSON.
#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <array>
#include <span>

#include "bench/program.h"
#include "sdp/stats/record.h"

namespace sdp::bench {
namespace {

using Message = std::array<char, 64>;

int prompt(int fd) {
    const int on = 1;
    checked(::setsockopt(checked(fd, "socket"), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on),
            "option");
    return fd;
}

[[noreturn]] void serve(const sockaddr_in& address) {
    const int listener = prompt(::socket(AF_INET, SOCK_STREAM, 0));
    checked(::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    checked(::listen(listener, 16), "listen");
    for (Message message;;) {
        const int fd = checked(::accept(listener, nullptr, nullptr), "accept");
        for (ssize_t got = 0; (got = ::read(fd, message.data(), message.size())) > 0;)
            ::send(fd, message.data(), static_cast<std::size_t>(got), MSG_NOSIGNAL);
        ::close(fd);
    }
}

// Returns the share of the replies that came by TCP.
double live(const sockaddr_in& address, std::size_t round_trips) {
    const int fd = prompt(::socket(AF_INET, SOCK_STREAM, 0));
    checked(::connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
    Message request, reply;
    for (std::size_t turn = 0; turn < round_trips; ++turn) {
        request.fill(static_cast<char>(turn));
        checked(::write(fd, request.data(), request.size()), "write");
        if (::recv(fd, reply.data(), reply.size(), MSG_WAITALL) != std::ssize(reply) ||
            reply != request) {
            throw std::runtime_error{"a reply was wrong"};
        }
    }
    Record record{};
    socklen_t size = sizeof record;
    const bool told = ::getsockopt(fd, record_level, record_option, &record, &size) == 0;
    ::close(fd);
    const auto all = static_cast<double>(round_trips * sizeof reply);
    return told ? static_cast<double>(record.received.tcp) / all : 1;
}

void run(std::span<char*> arguments) {
    sockaddr_in address{AF_INET, 0, {}, {}};
    if ((arguments.size() != 3 && arguments.size() != 5) ||
        ::inet_pton(AF_INET, arguments[1], &address.sin_addr) != 1) {
        throw std::runtime_error{"give ADDRESS and PORT, and for a client ROUND_TRIPS and SECONDS"};
    }
    address.sin_port = htons(static_cast<std::uint16_t>(number(arguments[2], "PORT", 1, 65535)));
    if (arguments.size() == 3) serve(address);
    const auto round_trips = static_cast<std::size_t>(number(arguments[3], "ROUND_TRIPS", 1, 1e9));
    const double seconds = number(arguments[4], "SECONDS", 0.001, 3600);
    rate_of(seconds / 2, 1, [&] { live(address, round_trips); });
    double by_tcp = 0;
    double lives = 0;
    const double rate = rate_of(seconds, 1, [&] {
        by_tcp += live(address, round_trips);
        ++lives;
    });
    std::printf("{\"rate\": %f, \"share_tcp\": %f}\n", rate, by_tcp / lives);
}

}  // namespace
}  // namespace sdp::bench

int main(int argc, char** argv) {
    return sdp::bench::exit_status_of([&] { sdp::bench::run({argv, argv + argc}); });
}
