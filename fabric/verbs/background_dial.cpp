// The thread shares the dial with its owner, and whichever is last cleans up.
#include "fabric/verbs/background_dial.h"

namespace sdp::fabric::verbs {
namespace {

using Shared = std::shared_ptr<BackgroundDial>;

}  // namespace

BackgroundDial::BackgroundDial(rdma_cm_id& id, const rdma_conn_param& wish) : id_{id}, wish_{wish} {
    const auto* data = static_cast<const std::byte*>(wish.private_data);
    private_data_.assign(data, data + wish.private_data_len);
    wish_.private_data = private_data_.data();
}

BackgroundDial::~BackgroundDial() {
    if (!kept_id_) return;
    kept_channel_.reset();
    const Hub::Locked locked;
    kept_id_.reset();
}

Shared BackgroundDial::start(rdma_cm_id& id, const rdma_conn_param& wish) {
    auto dial = std::make_shared<BackgroundDial>(id, wish);
    auto for_thread = std::make_unique<Shared>(dial);
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, run, for_thread.get()) != 0) return nullptr;
    static_cast<void>(for_thread.release());  // NOLINT(bugprone-unused-return-value)
    pthread_detach(thread);
    return dial;
}

void* BackgroundDial::run(void* shared) {
    const std::unique_ptr<Shared> owner{static_cast<Shared*>(shared)};
    BackgroundDial& dial = **owner;
    dial.error_ = api.rdma_connect(&dial.id_, &dial.wish_) == 0 ? 0 : errno;
    return nullptr;
}

void BackgroundDial::keep(CmId id, std::unique_ptr<VerbsChannel> channel) {
    id->context = nullptr;
    kept_id_ = std::move(id);
    kept_channel_ = std::move(channel);
}

}  // namespace sdp::fabric::verbs
