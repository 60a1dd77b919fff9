// Fuzzes the message decoder, with a whole endpoint behind it.
#include "test/sim/bad_peer.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    sdp::sim::send_bad_messages(std::as_bytes(std::span{data, size}));
    return 0;
}
