// The real kernel socket, as a stream sees it.
#pragma once

#include "sdp/kernel/send_room.h"
#include "sdp/kernel/tcp.h"
#include "sdp/meeting/path.h"
#include "sdp/stream/kernel_socket.h"

namespace sdp {

class Connection;

class TcpSocket final : public stream::KernelSocket {
public:
    TcpSocket(Connection& connection, const Path& path) : connection_{connection}, path_{path} {}
    TcpSocket(const TcpSocket&) = delete;
    TcpSocket& operator=(const TcpSocket&) = delete;
    ~TcpSocket() { watch(0); }

    // Has the runtime tell the connection of these events from now on.
    void watch(std::uint32_t events);
    // What the application takes SO_LINGER to be, while the socket is guarded; else null.
    linger* hidden_linger() { return hidden_linger_ ? &*hidden_linger_ : nullptr; }

    long receive(const IoCursor& into, std::size_t most, int flags) override {
        return tcp::receive(fd(), into, most, flags);
    }
    long replay(ConstBytes bytes, bool more_follow) override;
    void push() override;
    bool send_filler() override;

    std::optional<std::uint64_t> bytes_written() override;
    std::optional<std::uint64_t> bytes_read() override { return tcp::bytes_consumed(fd()); }
    std::size_t bytes_unread() override { return tcp::bytes_unread(fd()); }
    std::size_t bytes_unacknowledged() override { return tcp::bytes_unacknowledged(fd()); }
    std::size_t usual_room() override { return send_room::usual(fd()); }
    bool room_tunes_itself() override { return send_room::tunes_itself(fd()); }
    std::size_t assured_room() override { return send_room::assured(fd()); }

    std::uint32_t poll(std::uint32_t events) override { return tcp::poll(fd(), events); }
    bool peer_has_finished() override;
    void send_fin() override { os::sys(SYS_shutdown, fd(), SHUT_WR); }
    void shut_reading() override { os::sys(SYS_shutdown, fd(), SHUT_RD); }
    void reset() override { tcp::reset(fd()); }
    void guard(bool on) override;
    void reset_on_close() override;
    bool program_wants_reset() override;

    bool divert(fabric::Side side) override;
    bool has_writer_in_kernel() override;
    bool has_other_holders() override;
    bool watches_peer() override { return path_.watches_peer(); }
    bool peer_is_alive() override { return path_.peer_is_alive(); }

private:
    [[nodiscard]] int fd() const;

    Connection& connection_;
    const Path& path_;
    std::uint32_t watched_ = 0;
    std::optional<linger> hidden_linger_;
    std::optional<send_room::LiftedLimits> lifted_;
};

}  // namespace sdp
