// Collects the tables of a program and its descendants, to tell at the end what was offloaded.
#include "tools/sdp/summary.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <random>

#include "tools/sdp/output.h"

namespace sdp::tools {
namespace {

// A server that forks for each connection would otherwise use up our descriptors.
constexpr std::size_t tables_between_looks = 64;
constexpr std::chrono::milliseconds look_interval{250};

// Sets `finished` unless the sender has yet to speak.
Fd receive_descriptor(int socket, bool& finished) {
    char byte = 0;
    iovec data{.iov_base = &byte, .iov_len = 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
    const ssize_t got = ::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    finished = got >= 0 || errno != EAGAIN;
    const cmsghdr* rights = got > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return Fd{fd};
}

// Whatever the program's size, the work that began then takes at most a twentieth of the time.
std::chrono::steady_clock::time_point next_turn(std::chrono::steady_clock::time_point began) {
    const auto now = std::chrono::steady_clock::now();
    return now + std::max<std::chrono::nanoseconds>(look_interval, 20 * (now - began));
}

}  // namespace

Summary::Summary()
    : listener_{checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                        "making a socket for the summary")} {
    std::random_device random;
    const std::string name = fmt::format("libsdp-summary-{:08x}{:08x}", random(), random());
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const std::size_t size =
        offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], name.size());
    checked(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size),
            "naming the socket for the summary");
    checked(::listen(listener_.get(), SOMAXCONN), "listening for the summary");
    ::setenv(record_table_socket_variable, name.c_str(), 1);
}

std::vector<pollfd> Summary::waits() const {
    std::vector<pollfd> list{{listener_.get(), POLLIN, 0}};
    for (const Sender& sender : connected_) list.push_back({sender.fd.get(), POLLIN, 0});
    return list;
}

int Summary::patience_ms() const {
    if (tables_.empty()) return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(next_look_ - Clock::now());
    return static_cast<int>(std::max<std::int64_t>(left.count(), 0));
}

void Summary::accept_senders() {
    while (Fd fd{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        ucred peer{};
        socklen_t size = sizeof peer;
        if (::getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) continue;
        // Anyone can reach an abstract socket. Root's program may have changed to any user.
        if (peer.uid != ::geteuid() && ::geteuid() != 0) continue;
        std::string network = network_of(peer.pid);
        if (network.empty()) network = network_of(::getpid());
        connected_.push_back({peer.pid, std::move(fd), std::move(network)});
    }
    if (errno == EMFILE || errno == ENFILE) {
        complain("out of descriptors, so the summary leaves out processes that start from now on");
        listener_ = Fd{};
    }
}

void Summary::collect() {
    if (listener_) accept_senders();
    std::erase_if(connected_, [this](const Sender& sender) {
        bool finished = false;
        if (Fd table = receive_descriptor(sender.fd.get(), finished)) {
            tables_.push_back({sender.pid, std::move(table), sender.network});
        }
        return finished;
    });
    if (tables_.size() >= tables_before_look_ || Clock::now() >= next_look_) look(false);
}

void Summary::look(bool last) {
    const auto began = Clock::now();
    const Answers before = std::exchange(open_unanswered_, {});
    std::vector<Sender> running;
    for (Sender& sender : tables_) {
        const bool ended = last || (::kill(sender.pid, 0) != 0 && errno == ESRCH);
        read_table(sender, ended, before);
        if (!ended) running.push_back(std::move(sender));
    }
    tables_ = std::move(running);
    tables_before_look_ = tables_.size() + tables_between_looks;
    next_look_ = next_turn(began);
    if (last || began >= next_survey_) ask_peers();
}

void Summary::read_table(Sender& sender, bool ended, const Answers& before) {
    const auto table = read_record_table(sender.fd.get());
    if (!table) return;
    const auto note = [&](const Record& record, bool closed) {
        if (closed) tally_.note_record(record);
        if (!went_unanswered(record)) return;
        Ends ends{sender.network, address_of(record.local).text, address_of(record.remote).text};
        const auto earlier = before.find(ends);
        (closed ? closed_unanswered_ : open_unanswered_)
            .try_emplace(std::move(ends), earlier != before.end() ? earlier->second : std::nullopt);
    };
    for (const Record& record : table->kept) {
        if (record.closing > sender.closings_seen) note(record, true);
    }
    sender.closings_seen = table->closings;
    for (const Record& record : table->records) note(record, ended);
    if (ended) tally_.add_table(*table);
}

void Summary::ask_peers() {
    if (open_unanswered_.empty() && closed_unanswered_.empty()) return;
    const auto began = Clock::now();
    const Peers peers{take_survey({})};
    for (Answers* answers : {&open_unanswered_, &closed_unanswered_}) {
        for (auto& [ends, cause] : *answers) {
            if (const auto said = peers.cause_opposite(ends)) cause = said;
        }
    }
    for (const auto& [ends, cause] : std::exchange(closed_unanswered_, {})) {
        if (cause) tally_.add_peer(*cause);
    }
    next_survey_ = next_turn(began);
}

std::string Summary::finish() {
    collect();
    look(true);
    return tally_.text();
}

}  // namespace sdp::tools
