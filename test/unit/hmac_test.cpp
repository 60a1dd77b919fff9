// SHA-256 and HMAC against Python's hashlib and hmac.
#include "sdp/meeting/hmac.h"

#include <numeric>
#include <string>

#include "test/support/catch.h"

namespace {

std::string digest_text(const sdp::Digest& digest) {
    std::string text;
    for (const unsigned byte : digest) {
        text += "0123456789abcdef"[byte / 16];
        text += "0123456789abcdef"[byte % 16];
    }
    return text;
}

}  // namespace

TEST_CASE("SHA-256 gives the known digest", "[hmac]") {
    sdp::Sha256 hash;
    hash.add("abc", 3);
    CHECK(digest_text(hash.finish()) ==
          "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_CASE("HMAC is right at every length, however the message is cut", "[hmac]") {
    std::array<std::uint8_t, 256> message{};
    std::iota(message.begin(), message.end(), 0);
    // Each result is the next key: key = hmac.digest(key, bytes(range(size)), "sha256")
    sdp::Digest key{};
    for (std::size_t size = 0; size <= message.size(); ++size) {
        sdp::Hmac hmac{key};
        hmac.add(message.data(), size / 3);
        hmac.add(message.data() + size / 3, size - size / 3);
        key = hmac.finish();
    }
    CHECK(digest_text(key) == "5feacc3631fc04aaa786e93ab8631608dbef5dc500b1fd70ef84113244048cc3");
}

TEST_CASE("digests that differ in any bit are not the same", "[hmac]") {
    const sdp::Digest zeros{};
    CHECK(sdp::same_digest(zeros, zeros));
    for (std::size_t bit = 0; bit < 8 * zeros.size(); ++bit) {
        sdp::Digest other{};
        other[bit / 8] = static_cast<std::uint8_t>(1U << (bit % 8));
        CHECK_FALSE(sdp::same_digest(zeros, other));
    }
}
