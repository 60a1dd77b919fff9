// What the helper does to the process that it traces.
#pragma once

namespace sdp::go {

// Waits for the exec, and lets the process go on in the loader. If that cannot be done, it goes on
// in the program, as it would have.
void start_guest_at_exec(const char* guest, const char* preload);

}  // namespace sdp::go
