// An rdma_connect that may block for minutes, on a thread of its own.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "fabric/verbs/verbs_channel.h"

namespace sdp::fabric::verbs {

class BackgroundDial {
public:
    // Null if no thread can be had. The thread inherits the caller's signal mask.
    static std::shared_ptr<BackgroundDial> start(rdma_cm_id& id, const rdma_conn_param& wish);

    BackgroundDial(rdma_cm_id& id, const rdma_conn_param& wish);
    BackgroundDial(const BackgroundDial&) = delete;
    BackgroundDial& operator=(const BackgroundDial&) = delete;
    ~BackgroundDial();

    // 0 or an errno, once the call has returned. Until then the id must be left alone.
    [[nodiscard]] std::optional<int> result() const {
        const int error = error_.load();
        return error == under_way ? std::nullopt : std::optional{error};
    }
    // For an owner that gives up: destroying these would wait for the call. Needs the hub locked.
    void keep(CmId id, std::unique_ptr<VerbsChannel> channel);

private:
    static constexpr int under_way = -1;
    static void* run(void* shared);

    rdma_cm_id& id_;
    rdma_conn_param wish_;
    std::vector<std::byte> private_data_;
    std::atomic<int> error_{under_way};
    CmId kept_id_;
    std::unique_ptr<VerbsChannel> kept_channel_;
};

}  // namespace sdp::fabric::verbs
