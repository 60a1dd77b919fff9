// Calling rdma-core, which is loaded on first need, from inside someone else's process.
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <memory>

#include "os/own_fd.h"

#define SDP_RDMA_FUNCTIONS(X)     \
    X(ibv_ack_async_event)        \
    X(ibv_ack_cq_events)          \
    X(ibv_alloc_pd)               \
    X(ibv_close_device)           \
    X(ibv_create_comp_channel)    \
    X(ibv_create_cq)              \
    X(ibv_create_qp)              \
    X(ibv_dealloc_pd)             \
    X(ibv_dereg_mr)               \
    X(ibv_destroy_comp_channel)   \
    X(ibv_destroy_cq)             \
    X(ibv_destroy_qp)             \
    X(ibv_get_async_event)        \
    X(ibv_get_cq_event)           \
    X(ibv_modify_qp)              \
    X(ibv_open_device)            \
    X(ibv_query_device)           \
    X(ibv_query_port)             \
    X(ibv_reg_mr_iova2)           \
    X(rdma_accept)                \
    X(rdma_ack_cm_event)          \
    X(rdma_bind_addr)             \
    X(rdma_connect)               \
    X(rdma_create_event_channel)  \
    X(rdma_create_id)             \
    X(rdma_destroy_event_channel) \
    X(rdma_destroy_id)            \
    X(rdma_establish)             \
    X(rdma_get_cm_event)          \
    X(rdma_init_qp_attr)          \
    X(rdma_listen)                \
    X(rdma_reject)                \
    X(rdma_resolve_addr)          \
    X(rdma_resolve_route)         \
    X(rdma_set_option)

// These are null in an rdma-core before 31, and the first before 35.
#define SDP_NEWER_RDMA_FUNCTIONS(X) \
    X(ibv_is_fork_initialized)      \
    X(ibv_query_ece)                \
    X(ibv_set_ece)                  \
    X(rdma_get_remote_ece)          \
    X(rdma_set_local_ece)

namespace sdp::fabric::verbs {

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator
#define SDP_POINTER(name) decltype(&::name) name = nullptr;
    SDP_RDMA_FUNCTIONS(SDP_POINTER)
    SDP_NEWER_RDMA_FUNCTIONS(SDP_POINTER)
#undef SDP_POINTER
};

// Valid once load_libraries() has said yes.
inline constinit Api api;
// Calls must be serialised. A failure is remembered.
bool load_libraries();

// rdma-core sets errno, and its reads and writes are cancellation points. Within this scope
// neither reaches the application.
class ForeignCalls {
public:
    ForeignCalls() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
    ForeignCalls(const ForeignCalls&) = delete;
    ForeignCalls& operator=(const ForeignCalls&) = delete;
    ~ForeignCalls() {
        pthread_setcancelstate(cancel_state_, nullptr);
        errno = errno_;
    }

private:
    int errno_ = errno;
    int cancel_state_ = 0;
};

// Counts the forks between the first process and this one.
inline constinit unsigned generation = 0;

// Tells what this process made from what it inherited. A child must leave the latter alone: a call
// on it fails, yet can disturb the parent's connection.
class Origin {
public:
    [[nodiscard]] bool inherited() const noexcept { return generation_ != generation; }

private:
    unsigned generation_ = generation;
};

template <auto Destroy>
struct Destroyer {
    Origin origin;
    template <class T>
    void operator()(T* object) const noexcept {
        const ForeignCalls scope;
        if (!origin.inherited()) (api.*Destroy)(object);
    }
};

template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Destroyer<Destroy>>;
using Registration = Owned<ibv_mr, &Api::ibv_dereg_mr>;

// Takes over a descriptor that rdma-core keeps in a public field, so that it leaves the low numbers
// to the application. It must be destroyed before the structure that holds the field.
class FieldFd {
public:
    FieldFd() = default;
    FieldFd(const FieldFd&) = delete;
    FieldFd& operator=(const FieldFd&) = delete;
    ~FieldFd();

    // Also makes it non-blocking.
    bool adopt(int& field) noexcept;
    // Call before rdma-core uses the field, since the descriptor can move.
    void refresh() const noexcept {
        if (*field_ != fd_.get()) [[unlikely]]
            *field_ = fd_.get();
    }
    [[nodiscard]] int get() const noexcept { return fd_.get(); }

private:
    os::OwnFd fd_;
    int* field_ = nullptr;
};

}  // namespace sdp::fabric::verbs
