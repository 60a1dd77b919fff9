// Prints a key file as the library reads it, or fails if the library would not use it.
#include <cstdio>

#include "sdp/meeting/verbs_key.h"

int main(int argc, char** argv) {
    const auto key = argc == 2 ? sdp::read_key(argv[1]) : std::nullopt;
    if (!key) return 1;
    for (const unsigned byte : *key) std::printf("%02x", byte);
    std::puts("");
}
