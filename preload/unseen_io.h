// Interfaces whose requests the library cannot follow.
#pragma once

namespace sdp::preload {

// A ring can name any descriptor at any time, so every socket goes to TCP, and later ones stay
// there.
void before_asynchronous_io();

}  // namespace sdp::preload
