// What each end tells and lends the other, where their four-tuples do not lead them together.
#pragma once

#include <array>
#include <cstdint>

#include "sdp/kernel/syn.h"
#include "sdp/kernel/tcp.h"
#include "sdp/meeting/shm_path.h"

namespace sdp {

// It owns its descriptors.
class Introduction {
public:
    // On the wire, in the host's byte order. Any later one begins with its version too.
    struct Words {
        std::uint32_t version = segment_version;
        std::uint32_t device = 0;  // to which the sender's socket is bound
        std::uint64_t service_bell = 0;
        tcp::Address local{}, remote{};
        std::uint32_t first_stamp = 0, stamp_span = 0;  // from a client, through the directory
        std::uint32_t unused = 0;
    };
    static_assert(sizeof(Words) == 64);

    Introduction() = default;
    // Of our socket. The runtime must be running.
    Introduction(int socket, const tcp::FourTuple& ends);
    Introduction(const Introduction&) = delete;
    Introduction& operator=(const Introduction&) = delete;
    ~Introduction();

    // Adds a ringer and a probe, for a peer in another network namespace.
    bool lend(int socket);
    bool add_new_segment();
    [[nodiscard]] bool send(int line) const;

    // Gives the length, or a negative errno. The message stays queued: see suspect_sockets.h.
    long peek(int line);
    // Whether all that came is of the kinds below, so that closing it cannot block.
    [[nodiscard]] bool is_harmless() const { return !has_others_; }

    // To be called before a line is closed. `loans`: a ringer and a probe may wait in it. A segment
    // that waits is retired unless it was `taken`, since its maker would wait for a greeting.
    static void hang_up(int line, bool loans, bool taken = false);

    Words words;
    // Each is negative if there is none.
    int segment = -1, ringer = -1, probe = -1;

private:
    static constexpr std::size_t most_descriptors = 3;

    void sort_in(int fd);

    bool has_others_ = false;
};

}  // namespace sdp
