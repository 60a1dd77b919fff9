// Fuzzes the readers of shared memory, with a whole endpoint behind each.
#include "test/sim/bad_peer.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    sdp::sim::scribble_on_segment(std::as_bytes(std::span{data, size}));
    return 0;
}
