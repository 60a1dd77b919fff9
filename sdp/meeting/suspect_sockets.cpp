// Telling a harmless greeting from any other, and keeping the others.
#include "sdp/meeting/suspect_sockets.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <new>
#include <utility>

#include "fabric/shm/tenancy.h"
#include "os/own_fd.h"
#include "sdp/meeting/segment_offer.h"

namespace sdp::suspect_sockets {
namespace {

using os::sys;

constexpr int most_kept = 16;

struct Kept {
    os::OwnFd socket;
    Kept* next = nullptr;
};
constinit std::atomic<Kept*> first{nullptr};
constinit std::atomic<int> count{0};

// Nothing is queued, or one short message with at most a memfd.
bool is_harmless(int socket) {
    int queued = 0;
    if (sys(SYS_ioctl, socket, FIONREAD, &queued) < 0 || queued == 0) return true;
    SegmentOffer offer;
    if (offer.peek(socket) != queued) return false;
    return offer.fd() < 0 ||
           (!offer.has_more_descriptors() && sys(SYS_fcntl, offer.fd(), F_GET_SEALS) >= 0);
}

}  // namespace

void check_caller(int socket) {
    sys(SYS_shutdown, socket, SHUT_RDWR);
    if (!is_harmless(socket)) keep(socket);
}

void keep(int socket) {
    auto* kept = new (std::nothrow) Kept;
    if (kept == nullptr) return;
    kept->socket.duplicate(socket);
    kept->next = first;
    while (!first.compare_exchange_weak(kept->next, kept)) {
    }
    ++count;
}

void turn_away(int socket) {
    check_caller(socket);
    SegmentOffer offer;
    if (offer.peek(socket) <= 0 || offer.fd() < 0) return;
    if (const os::Mapping segment = fabric::shm::map_segment(offer.fd()))
        fabric::shm::Tenancy{segment.data()}.retire();
}

void check_listener(int socket) {
    sys(SYS_shutdown, socket, SHUT_RDWR);
    for (long caller = 0;
         (caller = sys(SYS_accept4, socket, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
        turn_away(static_cast<int>(caller));
        sys(SYS_close, caller);
    }
}

bool full() { return count >= most_kept; }

void clear() {
    for (Kept* kept = first.exchange(nullptr); kept != nullptr;)
        delete std::exchange(kept, kept->next);
    count = 0;
}

}  // namespace sdp::suspect_sockets
