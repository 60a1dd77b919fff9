// One RDMA device, with what all of a process's connections on it share.
#pragma once

#include <memory>

#include "fabric/channel.h"
#include "fabric/verbs/library.h"
#include "os/mapping.h"

namespace sdp::fabric::verbs {

// Why something could not be set up.
enum class Failure : std::uint8_t {
    none,
    no_rdma,        // no library, device or route
    locked_memory,  // RLIMIT_MEMLOCK
    no_resources,   // descriptors, memory or queue pairs
    port_busy,      // worth trying again
    refused,        // nobody listens, or not for us
    unreachable,    // the other host did not answer
};

// For the errno of a call that pins memory.
Failure pinning_failure(int error);
// How much this process may pin.
std::size_t locked_memory_limit();

class Device {
public:
    // Opens a context of our own, because librdmacm's may be a parent process's.
    Failure open(ibv_device* device);

    [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
    [[nodiscard]] ibv_pd* domain() const noexcept { return domain_.get(); }
    [[nodiscard]] ibv_comp_channel* completions() const noexcept { return completions_.get(); }
    [[nodiscard]] int completions_fd() const noexcept { return completions_fd_.get(); }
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

    // Null, with errno, on failure.
    [[nodiscard]] Registration register_memory(ConstBytes bytes, unsigned access) const;

    // One byte that any peer may read, to learn that the path still works; and a byte to read into.
    [[nodiscard]] const ibv_mr& beacon() const noexcept { return *beacon_; }
    [[nodiscard]] const ibv_mr& beacon_target() const noexcept { return *beacon_target_; }

    // Call before any verb.
    void refresh_descriptors() const noexcept {
        command_fd_.refresh();
        completions_fd_.refresh();
    }

private:
    // A context's descriptor has to outlive the context's contents, and close before it is freed.
    Owned<ibv_context, &Api::ibv_close_device> context_;
    FieldFd command_fd_;
    FieldFd async_fd_;
    Owned<ibv_pd, &Api::ibv_dealloc_pd> domain_;
    Owned<ibv_comp_channel, &Api::ibv_destroy_comp_channel> completions_;
    FieldFd completions_fd_;
    Owned<ibv_cq, &Api::ibv_destroy_cq> filler_;
    os::Mapping beacon_page_;
    Registration beacon_;
    Registration beacon_target_;
    ibv_device_attr attributes_{};
};

// Memory for the device. A child gets zeroes in its place, which spares fork a copy of every page.
os::Mapping map_for_device(std::size_t size);

}  // namespace sdp::fabric::verbs
