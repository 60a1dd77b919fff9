// The commonest calls, in one piece: a small send or receive on shared memory, with nothing else
// going on. Whatever these decline, send_stream() and receive_stream() do.
#pragma once

#include <sys/socket.h>

#include "fabric/shm/shm_channel.h"
#include "sdp/connection.h"
#include "sdp/thread_state.h"

namespace sdp {

// Both need the lock held, and return how many bytes they moved; 0 if they declined.
class Quick {
public:
    [[gnu::always_inline]] static std::size_t send(Connection& connection, const IoCursor& bytes) {
        fabric::shm::ShmChannel* channel = steady_channel(connection);
        if (channel == nullptr || !connection.offload_->endpoint().send_quickly(*channel, bytes)) {
            return 0;
        }
        connection.record_->sent.bcopy += bytes.remaining();
        return bytes.remaining();
    }

    // It may let go of the lock for a microsecond or two. So after a 0, look the connection up
    // anew.
    [[gnu::always_inline]] static std::size_t receive(Connection& connection, const IoCursor& bytes,
                                                      int flags) {
        if ((flags & (MSG_PEEK | MSG_TRUNC)) != 0) return 0;
        const std::size_t least = (flags & MSG_WAITALL) != 0 ? bytes.remaining() : 1;
        std::size_t count = take(connection, bytes, least);
        if (count == 0 && (flags & MSG_DONTWAIT) == 0 && expects_answer(connection, bytes)) {
            if (glance(connection)) count = take(connection, bytes, least);
            if (count == 0) connection.tidy();
        }
        return count;
    }

private:
    // Long enough for a peer that answers at once, also from another processor.
    static constexpr int glances = 64;

    static fabric::shm::ShmChannel* steady_channel(const Connection& connection) {
        Offload* offload = connection.offload_.get();
        if (offload == nullptr || offload->needs_advance()) return nullptr;
        fabric::Channel& channel = offload->channel();
        // NOLINTNEXTLINE(*-static-cast-downcast): no other fabric has a Store
        return channel.store() != nullptr ? &static_cast<fabric::shm::ShmChannel&>(channel)
                                          : nullptr;
    }

    [[gnu::always_inline]] static std::size_t take(Connection& connection, const IoCursor& bytes,
                                                   std::size_t least) {
        fabric::shm::ShmChannel* channel = steady_channel(connection);
        if (channel == nullptr || !connection.offload_->reads_channel()) return 0;
        const std::size_t count =
            connection.offload_->endpoint().receive_quickly(*channel, bytes, least);
        connection.record_->received.bcopy += count;
        return count;
    }

    // A glance that fails is not held against the spin, so it is only for spins that always pay.
    static bool expects_answer(Connection& connection, const IoCursor& bytes) {
        return this_thread.read_spin.sure() && steady_channel(connection) != nullptr &&
               !connection.blocking_.nonblocking && connection.settings().spin_us != 0 &&
               connection.offload_->reads_channel() &&
               connection.offload_->endpoint().sink().only_waits(bytes.remaining()) &&
               !connection.offload_->only_receives();
    }

    static bool glance(Connection& connection) {
        const auto news = steady_channel(connection)->watch();
        bool arrived = false;
        ++connection.holders_;
        ++connection.waiters_;
        {
            const os::Unlocked unlocked{connection.lock};
            for (int i = 0; !(arrived = news.arrived()) && i < glances; ++i) os::relax();
        }
        --connection.holders_;
        --connection.waiters_;
        return arrived;
    }
};

}  // namespace sdp
