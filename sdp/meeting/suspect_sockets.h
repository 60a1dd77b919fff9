// Closing a meeting's socket without blocking. It drops the descriptors that a caller has sent, and
// the last close of a lingering TCP socket waits for as long as that caller chose. Only an exiting
// process is spared the wait, so a socket that holds anything unexpected stays open until then.
#pragma once

namespace sdp::suspect_sockets {

// To be called before the socket is closed. They end its traffic.
void check_caller(int socket);
// The same for one whose segment was not taken, and who would wait for a greeting in it.
void turn_away(int socket);
void check_listener(int socket);
// For one that the caller has found suspect itself.
void keep(int socket);

// Each socket in it costs a descriptor, so a full one means that we listen no more.
bool full();
// Closes them all, which blocks unless they are open elsewhere, as in a forked child's parent.
void clear();

}  // namespace sdp::suspect_sockets
