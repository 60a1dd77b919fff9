// Finding the TCP sockets among descriptors that go and come.
#include "preload/passing.h"

#include <sys/stat.h>

#include <climits>
#include <cstring>
#include <map>

#include "os/numbered_entries.h"
#include "preload/libc.h"
#include "preload/startup.h"
#include "preload/tracking.h"

namespace sdp::preload {
namespace {

template <class Action>
void each_passed_descriptor(const msghdr& message, Action action) {
    auto* header = const_cast<msghdr*>(&message);
    const auto* end =
        static_cast<const unsigned char*>(message.msg_control) + message.msg_controllen;
    for (cmsghdr* item = CMSG_FIRSTHDR(header); item != nullptr; item = CMSG_NXTHDR(header, item)) {
        if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS) continue;
        int fd = -1;
        for (std::size_t at = 0;
             CMSG_LEN(at + sizeof fd) <= item->cmsg_len && CMSG_DATA(item) + at + sizeof fd <= end;
             at += sizeof fd) {
            std::memcpy(&fd, CMSG_DATA(item) + at, sizeof fd);
            action(fd);
        }
    }
}

bool is_connected_tcp(int fd) { return tcp::is_plain(fd) && tcp::four_tuple(fd); }

// It makes no socket call on others, which the seccomp filter of a service without a network might
// forbid.
bool is_inherited_tcp(int fd) {
    std::array<char, 8> protocol{};
    os::sys(SYS_fgetxattr, fd, "system.sockprotoname", protocol.data(), protocol.size());
    return std::string_view{protocol.data(), 3} == "TCP" && !table::at(fd) &&
           os::sys(SYS_fcntl, fd, F_GETFD) == 0 && is_connected_tcp(fd);
}

// The descriptors of sockets that came or went lately, by inode. One that comes again must become a
// copy, since closing it would end the other's presence.
constinit std::array<std::atomic<int>, 1024> lately_passed{};

std::optional<ino_t> inode_of(int fd) {
    struct stat file {};
    return os::sys(SYS_fstat, fd, &file) == 0 ? std::optional{file.st_ino} : std::nullopt;
}

// Gives an earlier descriptor of the same socket, or -1.
int note_passage(int fd) {
    const std::optional<ino_t> inode = inode_of(fd);
    const int earlier = lately_passed[inode.value_or(0) % lately_passed.size()].exchange(fd);
    const bool same = earlier != fd && table::at(earlier).connection() != nullptr;
    return same && inode && inode_of(earlier) == inode ? earlier : -1;
}

struct Inheritance {
    std::multimap<std::uint64_t, int> sockets;  // by inode
    bool has_epoll_set = false;

    void note(int fd, std::string_view target) {
        constexpr std::string_view socket = "socket:[";
        if (target == "anon_inode:[eventpoll]" && !table::at(fd)) has_epoll_set = true;
        if (target.starts_with(socket) && is_inherited_tcp(fd))
            sockets.emplace(os::leading_number(target.substr(socket.size())).value_or(0), fd);
    }
};

Inheritance list_inheritance() {
    Inheritance found;
    try {
        const Guard guard;
        os::each_descriptor<1024>([&](int fd, int folder, const char* name) {
            std::array<char, 32> target{};
            os::sys(SYS_readlinkat, folder, name, target.data(), target.size() - 1);
            found.note(fd, target.data());
            return true;
        });
    } catch (const std::bad_alloc&) {
        found.sockets.clear();
    }
    return found;
}

}  // namespace

void pin_passed_descriptors(const msghdr* message) {
    if (message == nullptr || message->msg_control == nullptr ||
        message->msg_controllen > INT_MAX || table::end() == 0) {
        return;
    }
    bool any = false;
    each_passed_descriptor(*message, [&any](int fd) {
        any = any || look_up(fd);
        if (look_up(fd).connection() != nullptr && !process::filtered()) note_passage(fd);
    });
    if (!any) return;
    pin_each(Trigger::scm_rights, start_of_wait(),
             [message](auto action) { each_passed_descriptor(*message, action); });
}

void track_received_sockets(const msghdr& message) {
    if (message.msg_controllen == 0 || process::filtered() || !may_edit_table()) return;
    each_passed_descriptor(message, [](int fd) {
        forget_stale(fd);
        if (!is_connected_tcp(fd)) return;
        initialise();
        const int earlier = note_passage(fd);
        earlier >= 0 ? track_copy(earlier, fd) : track_inherited_socket(fd, false);
    });
}

void track_inherited_sockets() {
    Inheritance found = list_inheritance();
    std::pair<std::uint64_t, int> first{0, -1};
    for (const auto& [inode, fd] : found.sockets) {
        if (inode == first.first) {
            track_copy(first.second, fd);
        } else {
            first = {inode, fd};
            track_inherited_socket(fd, true);
        }
        // The socket may be registered there, and the library would not see the waits.
        if (found.has_epoll_set) pin(fd, Trigger::unknown_epoll_set);
    }
    const Guard guard;
    found.sockets.clear();
}

}  // namespace sdp::preload
