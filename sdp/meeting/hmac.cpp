// The rounds of SHA-256, and HMAC's two passes.
#include "sdp/meeting/hmac.h"

#include <bit>
#include <cstring>
#include <span>

namespace sdp {
namespace {

// The standard's constants: the first 32 bits after the point, of a root of each prime in turn.
template <std::size_t count>
consteval std::array<std::uint32_t, count> roots_of_primes(unsigned degree) {
    __extension__ using Wide = unsigned __int128;
    std::array<std::uint32_t, count> fractions{};
    unsigned prime = 1;
    for (std::uint32_t& fraction : fractions) {
        for (unsigned divisor = 0; divisor != prime;) {
            ++prime;
            for (divisor = 2; prime % divisor != 0;) ++divisor;
        }
        std::uint64_t root = 0;
        for (std::uint64_t bit = std::uint64_t{1} << 35U; bit != 0; bit >>= 1U) {
            Wide power = 1;
            for (unsigned i = 0; i < degree; ++i) power *= root | bit;
            if (power <= Wide{prime} << (32 * degree)) root |= bit;
        }
        fraction = static_cast<std::uint32_t>(root);
    }
    return fractions;
}

constexpr auto first_hash_state = roots_of_primes<8>(2);
constexpr auto round_constants = roots_of_primes<64>(3);

}  // namespace

Sha256::Sha256() : state_{first_hash_state} {}

Sha256::~Sha256() {
    explicit_bzero(state_.data(), sizeof state_);
    explicit_bzero(block_.data(), sizeof block_);
}

void Sha256::add(const void* bytes, std::size_t size) {
    for (const std::uint8_t byte : std::span{static_cast<const std::uint8_t*>(bytes), size}) {
        block_[length_++ % block_size] = byte;
        if (length_ % block_size == 0) compress();
    }
}

void Sha256::compress() {
    using std::rotr;
    std::array<std::uint32_t, 16> recent{};
    for (std::size_t at = 0; at < block_size; ++at)
        recent[at / 4] = recent[at / 4] << 8U | block_[at];
    std::array<std::uint32_t, 8> working = state_;
    for (std::size_t round = 0; round < round_constants.size(); ++round) {
        const auto ago = [&](std::size_t rounds) { return recent[(round - rounds) % 16]; };
        std::uint32_t& word = recent[round % 16];
        if (round >= recent.size()) {
            word += (rotr(ago(15), 7) ^ rotr(ago(15), 18) ^ ago(15) >> 3U) + ago(7) +
                    (rotr(ago(2), 17) ^ rotr(ago(2), 19) ^ ago(2) >> 10U);
        }
        const auto [a, b, c, d, e, f, g, h] = working;
        const std::uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) +
                                    ((e & f) ^ (~e & g)) + round_constants[round] + word;
        const std::uint32_t second =
            (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        working = {first + second, a, b, c, d + first, e, f, g};
    }
    for (std::size_t i = 0; i < state_.size(); ++i) state_[i] += working[i];
    explicit_bzero(recent.data(), sizeof recent);
    explicit_bzero(working.data(), sizeof working);
}

Digest Sha256::finish() {
    const std::uint64_t bits = length_ * 8;
    const auto add_byte = [this](std::uint8_t byte) { add(&byte, 1); };
    add_byte(0x80);
    while (length_ % block_size != block_size - sizeof bits) add_byte(0);
    for (int shift = 56; shift >= 0; shift -= 8) add_byte(static_cast<std::uint8_t>(bits >> shift));
    Digest digest{};
    for (std::size_t at = 0; at < digest.size(); ++at)
        digest[at] = static_cast<std::uint8_t>(state_[at / 4] >> (24 - 8 * (at % 4)));
    return digest;
}

Hmac::Hmac(const std::array<std::uint8_t, 32>& key) {
    for (std::size_t at = 0; at < Sha256::block_size; ++at) {
        const std::uint8_t byte = at < key.size() ? key[at] : 0;
        const std::uint8_t inner = byte ^ 0x36U;
        const std::uint8_t outer = byte ^ 0x5CU;
        inner_.add(&inner, 1);
        outer_.add(&outer, 1);
    }
}

Digest Hmac::finish() {
    const Digest inner = inner_.finish();
    outer_.add(inner.data(), inner.size());
    return outer_.finish();
}

bool same_digest(const Digest& one, const Digest& other) {
    unsigned difference = 0;
    for (std::size_t at = 0; at < one.size(); ++at) {
        difference |= one[at] ^ other[at];
        // So that the compiler cannot stop at the first.
        asm("" : "+r"(difference));
    }
    return difference == 0;
}

}  // namespace sdp
