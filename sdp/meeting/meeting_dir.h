// The directory through which ends in different network namespaces meet. Its entries are Unix
// sockets that last for one meeting. Anything may lie there, so no link is followed, nothing else
// is opened, and nothing is removed but our own entries and sockets that nobody holds.
#pragma once

#include <array>
#include <cstdint>

#include "sdp/kernel/tcp.h"
#include "sdp/stats/reason.h"

namespace sdp::meeting_dir {

// So many values of a SYN's timestamp share a name, since a client knows its own only roughly.
inline constexpr std::uint32_t stamps_per_name = 16;

using Name = std::array<char, 40>;
// Where a server waits. NAT changes neither of the two, unless it has to change the port.
Name server_name(const tcp::Address& client, std::uint32_t stamp);
// What a caller makes to show that it may write here. Only the holders of `socket` can claim it.
Name ticket_name(int socket);

bool is_set();
// Why we could make no entry now, or none.
Reason obstacle();

// The directory, open for a scope.
class Folder {
public:
    Folder();
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder();

    [[nodiscard]] bool has(const Name& name) const;
    // A new stream socket that is connected to it, or a negative errno.
    [[nodiscard]] long dial(const Name& name) const;
    // The descriptor, or a negative errno.
    [[nodiscard]] long fd() const { return fd_; }

private:
    long fd_;
};

// One of our own, until it is destroyed.
class Entry {
public:
    Entry() = default;
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { remove(); }

    // Gives `socket` that name. Reason::meeting if somebody else has it for now.
    Reason make(int socket, const Name& name);
    void remove();

private:
    Name name_{};
};

}  // namespace sdp::meeting_dir
