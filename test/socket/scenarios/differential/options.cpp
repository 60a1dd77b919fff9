// Setting and reading the options that need no hand-back, with any value and size.
#include <climits>
#include <ctime>
// After those, since old versions of it lack timespec.
#include <linux/errqueue.h>

#include "test/socket/own_network.h"
#include "test/socket/scenarios/differential/steps.h"

namespace differential {
namespace {

struct Option {
    const char* text;
    int level, name;
};
constexpr Option queue_report{"TCP_INQ", IPPROTO_TCP, TCP_INQ};
constexpr Option zero_copy{"SO_ZEROCOPY", SOL_SOCKET, SO_ZEROCOPY};
constexpr Option low_mark{"SO_RCVLOWAT", SOL_SOCKET, SO_RCVLOWAT};
constexpr Option upper_layer{"TCP_ULP", IPPROTO_TCP, TCP_ULP};
constexpr Option device{"SO_BINDTODEVICE", SOL_SOCKET, SO_BINDTODEVICE};

using Value = std::array<char, 32>;

void set_and_get(Run& run, Side& side, const Option& option, const Value& value, socklen_t size) {
    const int fd = side.end.fd;
    const bool is_null = run.one_in(12);
    show_somewhere(run, side, option.text, [&] {
        return ::setsockopt(fd, option.level, option.name, is_null ? nullptr : value.data(), size);
    });
    run.show(side, "getsockopt", [&, room = run.one_of<socklen_t>({0, 1, 4, 16, 32, ~0U})] {
        Value found{};
        socklen_t length = room;
        if (::getsockopt(fd, option.level, option.name, found.data(), &length) < 0) return -1L;
        note("%c finds %d %d", side.name, found[0], found[1]);
        return static_cast<long>(length);
    });
}

void set_a_number(Run& run, Side& side, const Option& option, int number, socklen_t size) {
    Value value{};
    std::memcpy(value.data(), &number, sizeof number);
    set_and_get(run, side, option, value, size);
}

void set_a_name(Run& run, Side& side, const Option& option, const char* name) {
    Value value{};
    std::strcpy(value.data(), name);
    const auto length = static_cast<socklen_t>(std::strlen(name));
    set_and_get(run, side, option, value, run.one_of<socklen_t>({length, length + 1, 32, 1, 0}));
}

}  // namespace

void set_options_at_first(Run& run, int fd) {
    const bool binds = run.one_in(6) && has_own_network();
    const bool reports = run.one_in(6);
    const bool lends = run.one_in(8);
    if (fd < 0) return;
    // An MPTCP listener may refuse any of them.
    const int on = 1;
    if (binds) ::setsockopt(fd, device.level, device.name, "lo", 3);
    if (reports) ::setsockopt(fd, queue_report.level, queue_report.name, &on, sizeof on);
    if (lends) ::setsockopt(fd, zero_copy.level, zero_copy.name, &on, sizeof on);
}

void set_a_carried_option(Run& run, Side& side) {
    const int number = run.one_of({0, 1, 1, 1, 2, -1, INT_MAX});
    const auto size = run.one_of<socklen_t>({4, 4, 4, 8, 3, 1, 0});
    switch (run.random.below(5)) {
        case 0:
            return set_a_number(run, side, queue_report, number, size);
        case 1:
            return set_a_number(run, side, zero_copy, number, size);
        case 2:
            // Only a mark that is refused may be high, since it would last.
            return set_a_number(run, side, low_mark, size < sizeof number ? number : number & 1,
                                size);
        case 3:
            return set_a_name(run, side, upper_layer, run.one_of({"tls", "tls", "none", ""}));
        default:
            const char* name = run.one_of({"lo", "lo", "none", ""});
            // With another address, the bytes would not come by that device.
            return set_a_name(run, side, device, has_own_network() ? name : "none");
    }
}

void send_without_a_copy(Run& run, Side& side) {
    Side& peer = run.peer_of(side);
    const int fd = side.end.fd;
    if (side.finished) return;
    take_all(run, peer);
    run.show(side, "MSG_ZEROCOPY", [&, size = run.random.size(13)] {
        set_option(fd, zero_copy.level, zero_copy.name, 1);
        return side.end.send(size, MSG_ZEROCOPY);
    });
    take_all(run, peer);
    // The notice waits for the acknowledgement.
    run.act(peer, [&] { set_option(peer.end.fd, IPPROTO_TCP, TCP_QUICKACK, 1); });
    run.show(side, "its notice", [&]() -> long {
        await(fd, 0);
        alignas(cmsghdr) std::array<char, 128> control{};
        msghdr message{nullptr, 0, nullptr, 0, control.data(), control.size(), 0};
        if (::recvmsg(fd, &message, MSG_ERRQUEUE) < 0) return -1;
        sock_extended_err notice{};
        std::memcpy(&notice, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof notice);
        return notice.ee_origin * 1000L + notice.ee_data;
    });
}

}  // namespace differential
