// Reading the key, and what a proof is made of.
#include "sdp/meeting/verbs_key.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <cstring>
#include <string_view>

#include "sdp/meeting/hmac.h"
#include "sdp/stats/log.h"

namespace sdp {
namespace {

// White space may stand before and after any pair of digits.
bool decode_key(std::string_view text, SharedKey& key) {
    constexpr std::string_view space = " \t\r\n";
    for (std::uint8_t& byte : key) {
        text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
        if (text.size() < 2 ||
            std::from_chars(text.data(), text.data() + 2, byte, 16).ptr != text.data() + 2)
            return false;
        text.remove_prefix(2);
    }
    return text.find_first_not_of(space) == std::string_view::npos;
}

}  // namespace

std::optional<SharedKey> read_key(const char* path) {
    const long fd =
        os::sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) return std::nullopt;
    struct stat status {};
    const bool is_private = os::sys(SYS_fstat, fd, &status) == 0 && S_ISREG(status.st_mode) &&
                            (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
    std::array<char, 128> text{};
    const long length = is_private ? os::sys(SYS_read, fd, text.data(), text.size()) : 0;
    os::sys(SYS_close, fd);

    SharedKey key{};
    const bool valid =
        length > 0 && decode_key({text.data(), static_cast<std::size_t>(length)}, key);
    explicit_bzero(text.data(), text.size());
    if (valid) return key;
    log(log_warning, "{} is not used: it must be {}", path,
        is_private ? "64 hexadecimal digits, as 'sdp keygen' writes" : "a file of mode 0600");
    return std::nullopt;
}

Proof prove(const SharedKey& key, Prover prover, const Transcript& transcript) {
    static_assert(std::has_unique_object_representations_v<Transcript> && alignof(Transcript) == 1);
    constexpr std::string_view purpose = "libsdp meeting 1";
    Hmac hmac{key};
    hmac.add(purpose.data(), purpose.size());
    hmac.add(&prover, sizeof prover);
    hmac.add(&transcript, sizeof transcript);
    return hmac.finish();
}

bool verify(const Proof& proof, const SharedKey& key, Prover prover, const Transcript& transcript) {
    return same_digest(proof, prove(key, prover, transcript));
}

}  // namespace sdp
