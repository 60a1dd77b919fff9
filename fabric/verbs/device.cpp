// Opening a device, and registering memory with it.
#include "fabric/verbs/device.h"

#include <linux/capability.h>
#include <sys/resource.h>

#include <array>

namespace sdp::fabric::verbs {

Failure pinning_failure(int error) {
    return error == ENOMEM || error == EPERM ? Failure::locked_memory : Failure::no_resources;
}

std::size_t locked_memory_limit() {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
    os::sys(SYS_capget, &header, capabilities.data());
    if ((capabilities[0].effective & (1U << CAP_IPC_LOCK)) != 0) return SIZE_MAX;
    rlimit limit{};
    os::sys(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr, &limit);
    return limit.rlim_cur;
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
    domain_.reset(api.ibv_alloc_pd(context()));
    completions_.reset(api.ibv_create_comp_channel(context()));
    beacon_page_ = map_for_device(2);
    if (!domain_ || !completions_ || !completions_fd_.adopt(completions_->fd) || !beacon_page_) {
        return Failure::no_resources;
    }
    // siw's library takes a queue that the kernel maps at offset 0x90000 for a failure, and the
    // next try gets that offset again. A first queue of 1 MiB covers it.
    constexpr int filler_entries = 32768;
    if (is_siw()) filler_.reset(api.ibv_create_cq(context(), filler_entries, nullptr, nullptr, 0));
    beacon_ = register_memory({beacon_page_.data(), 1}, IBV_ACCESS_REMOTE_READ);
    if (beacon_)
        beacon_target_ = register_memory({beacon_page_.data() + 1, 1}, read_target_access());
    return beacon_target_ ? Failure::none : pinning_failure(errno);
}

std::size_t Device::largest_transfer(std::uint8_t port) const {
    ibv_port_attr limits{};
    // The exported function fills in a prefix of this structure.
    auto* prefix = reinterpret_cast<_compat_ibv_port_attr*>(&limits);
    if ((api.ibv_query_port)(context(), port, prefix) != 0) return 0;
    return std::min<std::size_t>(limits.max_msg_sz, attributes_.max_mr_size);
}

Registration Device::register_memory(ConstBytes bytes, unsigned access) const {
    void* address = const_cast<std::byte*>(bytes.data());
    // This form drops optional flags, such as relaxed ordering, where they are not supported.
    return Registration{api.ibv_reg_mr_iova2(domain(), address, bytes.size(),
                                             reinterpret_cast<std::uintptr_t>(address), access)};
}

}  // namespace sdp::fabric::verbs
