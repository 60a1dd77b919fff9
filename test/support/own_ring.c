// Socket calls through a ring of their own. With liburing linked in, libc sees nothing of them.
#include <liburing.h>
#include <sys/socket.h>

long through_ring(int sends, int fd, void* bytes, unsigned size) {
    struct io_uring ring;
    struct io_uring_cqe* completion = NULL;
    long result = io_uring_queue_init(2, &ring, 0);
    if (result < 0) return result;
    io_uring_prep_rw(sends ? IORING_OP_SEND : IORING_OP_RECV, io_uring_get_sqe(&ring), fd, bytes,
                     size, 0);
    io_uring_submit(&ring);
    result = io_uring_wait_cqe(&ring, &completion);
    if (result == 0) result = completion->res;
    io_uring_queue_exit(&ring);
    return result;
}
