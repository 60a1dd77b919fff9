// The one thread per process that does what cannot wait for the application's next call.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace sdp::service {

// Does nothing if it runs already. False if it cannot run.
bool start();
// Ends it for good, before the process confines itself. Call with no lock held.
void stop();
// The application's main thread has left, so this thread must not be what keeps the process alive.
void main_thread_left();

bool is_this_thread();
// 0 unless it runs. Ringing it with a connection's cookie makes it attend to that connection.
std::uint64_t bell();

// Tells the connection of these events on its kernel socket. `before` is the last call's `events`;
// 0 means not watched.
bool watch_socket(int fd, std::uint32_t cookie, std::uint32_t before, std::uint32_t events);
// Tells every connection to that process when it dies.
void watch_process(int pidfd, pid_t pid);
// Runs `handler` on the service thread, with no lock held, whenever `fd` is readable.
bool watch_descriptor(int fd, void (*handler)());
// For handlers: steps a connection's meeting or channel, and wakes its waiters.
void attend(std::uint32_t cookie);
// Asks for one call of the connection's tick(), a fraction of a second from now.
bool request_tick(std::uint32_t cookie);

void after_fork_in_child();

}  // namespace sdp::service
