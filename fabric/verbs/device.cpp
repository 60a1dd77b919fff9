// Opening a device, and registering memory with it.
#include "fabric/verbs/device.h"

#include "os/clock.h"

namespace sdp::fabric::verbs {

Failure pinning_failure(int error) {
    return error == ENOMEM || error == EPERM ? Failure::locked_memory : Failure::no_resources;
}

Registration register_memory(ibv_pd& domain, ConstBytes bytes, unsigned access) {
    void* address = const_cast<std::byte*>(bytes.data());
    // This form drops optional flags, such as relaxed ordering, where they are not supported.
    return Registration{api.ibv_reg_mr_iova2(&domain, address, bytes.size(),
                                             reinterpret_cast<std::uintptr_t>(address), access)};
}

os::Mapping map_for_device(std::size_t size) {
    os::Mapping mapping{size, MAP_PRIVATE | MAP_ANONYMOUS};
    if (mapping) os::sys(SYS_madvise, mapping.data(), size, MADV_WIPEONFORK);
    return mapping;
}

Failure Device::open(ibv_device* device) {
    context_.reset(api.ibv_open_device(device));
    if (!context_) return errno == EMFILE ? Failure::no_resources : Failure::no_rdma;
    if (!command_fd_.adopt(context_->cmd_fd) || !async_fd_.adopt(context_->async_fd)) {
        return Failure::no_resources;
    }
    if (api.ibv_query_device(context(), &attributes_) != 0) return Failure::no_rdma;
    // siw's library takes a queue that the kernel maps at offset 0x90000 for a failure, and the
    // next try gets that offset again. A first queue of 1 MiB covers it.
    constexpr int filler_entries = 32768;
    if (is_siw()) filler_.reset(api.ibv_create_cq(context(), filler_entries, nullptr, nullptr, 0));
    // siw accepts such an arming, and then raises no event.
    arms_for_solicited = !is_iwarp();
    vectors_dealt_ = static_cast<unsigned>(os::sys(SYS_getpid));
    return Failure::none;
}

std::size_t Device::largest_transfer(std::uint8_t port) const {
    ibv_port_attr limits{};
    // The exported function fills in a prefix of this structure.
    auto* prefix = reinterpret_cast<_compat_ibv_port_attr*>(&limits);
    if ((api.ibv_query_port)(context(), port, prefix) != 0) return 0;
    return std::min<std::size_t>(limits.max_msg_sz, attributes_.max_mr_size);
}

int Device::next_completion_vector() {
    return static_cast<int>(vectors_dealt_++ %
                            static_cast<unsigned>(std::max(context_->num_comp_vectors, 1)));
}

bool Device::relaxed_ordering_is_cheap(ibv_pd& domain) {
    if (relaxed_ordering_ != Verdict::unknown) return relaxed_ordering_ == Verdict::cheap;
    constexpr std::size_t size = 16 << 10;
    constexpr int tries = 3;
    const os::Mapping sample = map_for_device(size);
    if (!sample) return false;
    const auto time = [&](unsigned ordering) {
        const Instant began = os::now();
        const bool done = register_memory(domain, {sample.data(), size},
                                          IBV_ACCESS_LOCAL_WRITE | ordering) != nullptr;
        return done ? os::now() - began : Duration::max();
    };
    Duration strict = Duration::max();
    Duration relaxed = Duration::max();
    for (int i = 0; i < tries; ++i) {
        strict = std::min(strict, time(0));
        relaxed = std::min(relaxed, time(IBV_ACCESS_RELAXED_ORDERING));
    }
    if (strict == Duration::max()) return false;
    // A miss of the cache costs about five times as much.
    relaxed_ordering_ = relaxed <= 2 * strict ? Verdict::cheap : Verdict::dear;
    return relaxed_ordering_ == Verdict::cheap;
}

}  // namespace sdp::fabric::verbs
