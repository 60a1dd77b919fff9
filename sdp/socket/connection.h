// A TCP socket that the library tracks: its parts, and the lifetime of its memory.
#pragma once

#include <memory>

#include "config/config.h"
#include "sdp/events/watchers.h"
#include "sdp/kernel/tls_layer.h"
#include "sdp/meeting/meeting.h"
#include "sdp/meeting/schedule.h"
#include "sdp/socket/descriptors.h"
#include "sdp/socket/offload.h"
#include "sdp/socket/pending_error.h"
#include "sdp/socket/sharing.h"
#include "sdp/stats/account.h"

namespace sdp {

enum class Role : std::uint8_t { spare, unconnected, listener, client, server };

// The application's calls that have let go of the connection's lock.
struct CallsUnderWay {
    int holding = 0;  // they need its memory
    int waiting = 0;  // those of them that also need the descriptor and the channel
    std::array<int, 2> kernel{};

    int& in_kernel(fabric::Side side) { return kernel[side - 1]; }
};

// All that a connection forgets when its memory is used for the next one.
struct ConnectionParts {
    std::unique_ptr<Offload> offload;
    Role role = Role::spare;
    Grounds pinned = Reason::none;  // why it stays on TCP for good
    bool wants_sdp = false;         // the program asked for it, by the socket's address family
    bool multipath = false;         // a listener that also accepts what is not TCP
    // The sides whose time-out was set negative. They never wait, and the kernel will not say so.
    std::uint8_t impatient = 0;
    CallsUnderWay calls;
    tcp::Blocking blocking;
    config::Decision decision{};
    Traffic traffic;
    Watchers watchers;
    PendingError error;
    Sharing share;
    Schedule schedule;
    Experience* experience = nullptr;  // of its listener or destination
    std::unique_ptr<Meeting> meeting;
    Syn syn;
    TlsLayer tls;
    Account account;
};

// Whatever takes a connection needs it locked. Those that wait let go meanwhile, and say so.
class Connection final : public ConnectionParts, public MeetingHost {
public:
    explicit Connection(std::uint32_t cookie) : cookie_{cookie} {}

    void lock() { mutex.lock(); }
    // First lets go of whatever has ended: the channel, and then the connection itself.
    void unlock() {
        account.tell_family();
        if (descriptors.count() == 0 || (offload && offload->stream.handed_back())) [[unlikely]]
            tidy();
        mutex.unlock();
    }
    // The same, for a caller that must see the result.
    void tidy();

    [[nodiscard]] int fd() const override { return descriptors.fd(); }
    [[nodiscard]] bool accepted() const override { return role == Role::server; }
    [[nodiscard]] std::uint32_t cookie() const override { return cookie_; }
    [[nodiscard]] const config::Settings& settings() const override { return *decision.settings; }
    [[nodiscard]] bool connected() const { return role == Role::client || role == Role::server; }
    // Whether the kernel's view of readiness is, or may at any moment become, incomplete.
    [[nodiscard]] bool managed() const { return offload && !offload->stream.handed_back(); }

    // Makes this process the socket's user. It may wait for a relative to hand back.
    void use() {
        if (!managed() && (share.shared() || account.wants_listing())) [[unlikely]]
            use_slowly(never);
    }
    // The same, as part of a wait that began then.
    void use(Instant began) {
        if (!managed()) use_slowly(began);
    }
    // Whether a call may block, as far as is known without a system call.
    [[nodiscard]] bool may_block(fabric::Side side) const {
        return !blocking.nonblocking && (impatient & side) == 0;
    }
    // Notes that it stays on TCP, and moves nothing: see hand_back.h.
    void mark_pinned(Grounds reason);
    // Tells its experience how long it has lived, unless it has.
    void tell_life();
    // Why it is on TCP.
    void show_reason(Grounds reason);

    os::Lock mutex;
    Descriptors descriptors;
    Connection* next_spare = nullptr;

private:
    Reason commit() override;
    void withdraw() override { share.give_up_claim(); }
    void use_slowly(Instant began);
    void end_offload();

    const std::uint32_t cookie_;
};

// Keeps a connection's memory for a scope in which its lock may be let go.
class Held {
public:
    // `all`: its descriptor and its channel too.
    explicit Held(Connection& connection, bool all = false)
        : calls_{connection.calls}, waits_{all ? 1 : 0} {
        ++calls_.holding;
        calls_.waiting += waits_;
    }
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
        --calls_.holding;
        calls_.waiting -= waits_;
    }

private:
    CallsUnderWay& calls_;
    const int waits_;
};

}  // namespace sdp
