// One RDMA device, and what has been learnt of its ways.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "fabric/channel.h"
#include "fabric/verbs/library.h"
#include "os/mapping.h"

namespace sdp::fabric::verbs {

// Why something could not be set up.
enum class Failure : std::uint8_t {
    none,
    no_rdma,        // no library, device, route or port mapper
    old_kernel,     // in which fork can take pinned pages from the card
    locked_memory,  // RLIMIT_MEMLOCK
    no_resources,   // descriptors, memory or queue pairs
    port_busy,      // worth trying again
    refused,        // nobody listens, or not for us
    unreachable,    // the other host did not answer
};

// For the errno of a call that pins memory.
Failure pinning_failure(int error);

// Null, with errno, on failure.
Registration register_memory(ibv_pd& domain, ConstBytes bytes, unsigned access);

// Memory for the device. A child gets zeroes in its place, which spares fork a copy of every page.
os::Mapping map_for_device(std::size_t size);

// Any thread may use it.
class Device {
public:
    // Opens a context of our own, because librdmacm's may be a parent process's.
    Failure open(ibv_device* device);

    [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
    [[nodiscard]] int async_fd() const noexcept { return async_fd_.get(); }
    [[nodiscard]] const ibv_device_attr& attributes() const noexcept { return attributes_; }
    [[nodiscard]] bool is_iwarp() const noexcept {
        return context_->device->transport_type == IBV_TRANSPORT_IWARP;
    }
    [[nodiscard]] bool is_siw() const noexcept {
        constexpr std::uint32_t siw_vendor = 0x626d74;
        return is_iwarp() && attributes_.vendor_id == siw_vendor;
    }
    // What the target of an RDMA Read must allow: on iWARP the answer is a remote write.
    [[nodiscard]] unsigned read_target_access() const noexcept {
        return IBV_ACCESS_LOCAL_WRITE | (is_iwarp() ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0U);
    }
    // Of one work request; 0 if the port cannot be queried.
    [[nodiscard]] std::size_t largest_transfer(std::uint8_t port) const;
    // They are dealt out in turn, so that the host's connections do not share one interrupt.
    int next_completion_vector();
    // Whether a registration with relaxed ordering is about as quick as one without. Some cards
    // then miss their cache of keys. The first call times both.
    bool relaxed_ordering_is_cheap(ibv_pd& domain);

    // Call before any verb.
    void refresh_descriptors() const noexcept {
        command_fd_.refresh();
        async_fd_.refresh();
    }

    // It has gone or failed, so that all who use it must let go.
    std::atomic<bool> lost{false};
    // Whether a completion queue can be armed for solicited messages alone.
    std::atomic<bool> arms_for_solicited{true};
    // The most bytes that a queue pair may be asked to inline. It only falls.
    std::atomic<std::uint32_t> inline_limit{most_inline_bytes};

    // With its headers, a request of this size fills four cache lines on mlx5.
    static constexpr std::uint32_t most_inline_bytes = 208;

private:
    enum class Verdict : std::uint8_t { unknown, cheap, dear };

    // A context's descriptor has to outlive the context's contents, and close before it is freed.
    Owned<ibv_context, &Api::ibv_close_device> context_;
    FieldFd command_fd_;
    FieldFd async_fd_;
    Owned<ibv_cq, &Api::ibv_destroy_cq> filler_;
    ibv_device_attr attributes_{};
    std::atomic<unsigned> vectors_dealt_{0};
    std::atomic<Verdict> relaxed_ordering_{Verdict::unknown};
};

}  // namespace sdp::fabric::verbs
