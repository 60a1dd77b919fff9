// What the scenarios use of io_uring's interface. Older kernels' headers have part of it, or none.
#pragma once

#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): as programs know them
struct io_uring_sqe {
    std::uint8_t opcode, flags;
    std::int32_t fd;
    std::uint64_t off, addr;
    std::uint32_t len, msg_flags;
    std::uint64_t user_data, unused[3];
};

struct io_uring_cqe {
    std::uint64_t user_data;
    std::int32_t res;
};

struct io_uring_params {
    std::uint32_t sq_entries, cq_entries, flags, sq_thread_cpu, sq_thread_idle, unused[5];
    struct {
        std::uint32_t head, tail, before[4], array, after[3];
    } sq_off;
    struct {
        std::uint32_t head, tail, before[3], cqes, after[4];
    } cq_off;
};

struct io_uring_files_update {
    std::uint32_t offset, resv;
    std::uint64_t fds;
};
static_assert(sizeof(io_uring_sqe) == 64 && sizeof(io_uring_cqe) == 16 &&
              sizeof(io_uring_params) == 120);

constexpr std::uint8_t IORING_OP_NOP = 0, IORING_OP_FILES_UPDATE = 20, IORING_OP_READ = 22,
                       IORING_OP_WRITE = 23, IORING_OP_SEND = 26, IORING_OP_RECV = 27,
                       IORING_OP_EPOLL_CTL = 29;
constexpr std::uint8_t IOSQE_FIXED_FILE = 1;
constexpr unsigned IORING_SETUP_SQPOLL = 2;
constexpr unsigned IORING_ENTER_GETEVENTS = 1, IORING_ENTER_SQ_WAKEUP = 2;
constexpr unsigned IORING_REGISTER_FILES = 2, IORING_UNREGISTER_FILES = 3,
                   IORING_REGISTER_FILES_UPDATE = 6;
constexpr long IORING_OFF_SQ_RING = 0, IORING_OFF_CQ_RING = 1L << 27, IORING_OFF_SQES = 1L << 28;
// NOLINTEND(readability-identifier-naming)
