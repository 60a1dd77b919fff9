// /proc has a line "tfd: DECIMAL events: HEX ..." for each registration.
#include "sdp/kernel/epoll_info.h"

#include <sys/epoll.h>

#include <array>
#include <cstring>

#include "os/side_stack.h"
#include "os/small_file.h"

namespace sdp {
namespace {

std::optional<std::uint32_t> number_after(std::string_view label, std::string_view line, int base) {
    const std::size_t at = line.find(label);
    const std::size_t start = at == line.npos ? at : line.find_first_not_of(' ', at + label.size());
    std::uint32_t number = 0;
    if (start == line.npos) return std::nullopt;
    std::from_chars(&line[start], line.end(), number, base);
    return number;
}

[[gnu::noinline]] bool lists_as_spent(long file, std::uint32_t fd) {
    bool found = false;
    std::array<char, 4096> buffer{};
    std::string_view rest;
    for (long got = 0; (got = os::sys(SYS_read, file, &buffer[rest.size()],
                                      buffer.size() - 1 - rest.size())) > 0;) {
        rest = {buffer.data(), rest.size() + static_cast<std::size_t>(got)};
        for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos;
             rest.remove_prefix(end + 1)) {
            const std::string_view line = rest.substr(0, end);
            if (number_after("tfd:", line, 10) != fd) continue;
            // Firing clears even the bit that every registration has. Another file may have been
            // registered under the same number.
            if ((number_after("events:", line, 16).value_or(EPOLLHUP) & EPOLLHUP) != 0)
                return false;
            found = true;
        }
        std::memmove(buffer.data(), rest.data(), rest.size());
    }
    return found;
}

}  // namespace

bool is_spent_in_kernel(int epoll_fd, int fd) {
    // A handler gets no side stack.
    if (os::signal_in_hand != 0) return false;
    std::array<char, 32> path{"/proc/self/fdinfo/"};
    std::to_chars(&path[18], &path[31], epoll_fd);
    const os::OpenedFile file{path.data()};
    if (!file) return false;
    bool spent = false;
    os::on_side_stack([&] { spent = lists_as_spent(file.fd(), static_cast<std::uint32_t>(fd)); });
    return spent;
}

}  // namespace sdp
