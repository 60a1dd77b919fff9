// HMAC-SHA-256 (RFC 2104, FIPS 180-4). A library for it would have to be static, since the host
// program may bring another release, and few distributions ship one that way.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace sdp {

using Digest = std::array<std::uint8_t, 32>;

// No branch or address depends on the bytes.
class Sha256 {
public:
    static constexpr std::size_t block_size = 64;

    Sha256();
    Sha256(const Sha256&) = delete;
    Sha256& operator=(const Sha256&) = delete;
    ~Sha256();

    void add(const void* bytes, std::size_t size);
    // Once only.
    Digest finish();

private:
    void compress();

    std::array<std::uint32_t, 8> state_;
    std::array<std::uint8_t, block_size> block_{};
    std::uint64_t length_ = 0;
};

class Hmac {
public:
    explicit Hmac(const std::array<std::uint8_t, 32>& key);

    void add(const void* bytes, std::size_t size) { inner_.add(bytes, size); }
    // Once only.
    Digest finish();

private:
    Sha256 inner_, outer_;
};

// It takes as long wherever they differ.
bool same_digest(const Digest& one, const Digest& other);

}  // namespace sdp
