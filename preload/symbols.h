// Every symbol that the library exports, once. The build makes the export map from this file.
#pragma once

// clang-format off
// Interposed, and passed on to libc.
#define SDP_FORWARDED(X)                                                                           \
    X(read) X(readv) X(preadv2) X(recv) X(recvfrom) X(recvmsg) X(recvmmsg)                         \
    X(write) X(writev) X(pwritev2) X(send) X(sendto) X(sendmsg) X(sendmmsg) X(sendfile)            \
    X(socket) X(bind) X(listen) X(connect) X(accept) X(accept4) X(shutdown)                        \
    X(getsockopt) X(setsockopt) X(fcntl) X(ioctl)                                                  \
    X(close) X(close_range) X(closefrom) X(dup) X(dup2) X(dup3) X(fclose)                          \
    X(poll) X(ppoll) X(select) X(pselect)                                                          \
    X(epoll_create) X(epoll_create1) X(epoll_ctl) X(epoll_wait) X(epoll_pwait) X(epoll_pwait2)     \
    X(splice) X(fdopen) X(vdprintf) X(__vdprintf_chk) X(backtrace_symbols_fd)                      \
    X(aio_read) X(aio_write) X(lio_listio)                                                         \
    X(_Fork) X(vfork) X(clone) X(daemon) X(_exit) X(quick_exit) X(pthread_exit)                    \
    X(execve) X(execv) X(execvp) X(execvpe) X(fexecve) X(execveat)                                 \
    X(posix_spawn) X(posix_spawnp) X(posix_spawn_file_actions_adddup2)                             \
    X(posix_spawn_file_actions_destroy) X(system) X(popen)                                         \
    X(freopen) X(freopen64) X(login_tty) X(forkpty) X(wordexp) X(thrd_exit)                        \
    X(swapcontext) X(setcontext)                                                                   \
    X(setuid) X(seteuid) X(setreuid) X(setresuid) X(setgroups) X(initgroups)                       \
    X(setgid) X(setegid) X(setregid) X(setresgid)                                                  \
    X(setfsuid) X(setfsgid) X(capset) X(prlimit) X(setrlimit) X(mlockall) X(__register_atfork)     \
    X(unshare) X(setns) X(prctl) X(sigaction) X(sigset)                                            \
    X(dlopen) X(dlmopen) X(dlsym) X(dlvsym)

// Those among them that libc.so.6 has had only since glibc 2.34 or 2.35, and that neither
// libpthread nor libdl had before.
#define SDP_NOT_ALWAYS_IN_LIBC(Y)                                                                  \
    Y(close_range) Y(closefrom) Y(epoll_pwait2) Y(execveat) Y(_Fork)                               \
    Y(aio_read) Y(aio_write) Y(lio_listio) Y(login_tty) Y(forkpty)

// Written in terms of the others, or looked up only when called.
#define SDP_DERIVED(X)                                                                             \
    X(__read_chk) X(__recv_chk) X(__recvfrom_chk) X(__poll_chk) X(__ppoll_chk)                     \
    X(dprintf) X(__dprintf_chk) X(execl) X(execle) X(execlp) X(syscall)                            \
    X(signal) X(sysv_signal) X(siginterrupt) X(__asan_default_options)                             \
    X(eventfd_read) X(eventfd_write) X(pidfd_getfd) X(pidfd_spawn) X(pidfd_spawnp)

// Another library's, and so looked up only when called.
#define SDP_OF_LIBURING(X)                                                                         \
    X(io_uring_queue_init) X(io_uring_queue_init_params) X(io_uring_queue_init_mem)                \
    X(io_uring_setup) X(io_uring_enter) X(io_uring_enter2) X(io_uring_register)                    \
    X(io_uring_submit) X(io_uring_submit_and_wait) X(io_uring_submit_and_wait_timeout)             \
    X(io_uring_submit_and_wait_min_timeout) X(io_uring_submit_and_wait_reg)                        \
    X(io_uring_submit_and_get_events) X(io_uring_wait_cqes) X(io_uring_wait_cqes_min_timeout)      \
    X(io_uring_wait_cqe_timeout) X(io_uring_register_files) X(io_uring_register_files_tags)        \
    X(io_uring_register_files_update) X(io_uring_register_files_update_tag)

// Second names, each given by an SDP_ALIAS.
#define SDP_ALIASES(X)                                                                             \
    X(__read) X(preadv64v2) X(__write) X(__send) X(pwritev64v2) X(sendfile64)                      \
    X(__connect) X(__close) X(__dup2) X(__fcntl) X(fcntl64) X(__poll) X(__select)                  \
    X(aio_read64) X(aio_write64) X(lio_listio64) X(_Exit)                                          \
    X(bsd_signal) X(ssignal) X(__sysv_signal) X(__sigaction) X(prlimit64) X(setrlimit64)           \
    X(__vfork) X(__clone) X(__backtrace_symbols_fd) X(_IO_fdopen) X(_IO_fclose) X(_IO_popen)
// clang-format on

#define SDP_SYMBOLS(X) SDP_FORWARDED(X) SDP_DERIVED(X) SDP_OF_LIBURING(X) SDP_ALIASES(X)
