// Checks the library's record of a connection, so that no scenario passes by staying on TCP.
#include "test/socket/harness.h"

namespace {

[[noreturn]] void fail_with(const char* expected, const sdp::Record& record) {
    const sdp::BytesByMode& sent = record.sent;
    const sdp::BytesByMode& received = record.received;
    fail(
        "expected %s; sending %d, receiving %d, reason %s, zero-copy reason %s; by "
        "tcp/bcopy/srcavail/sinkavail: sent %lu/%lu/%lu/%lu, received %lu/%lu/%lu/%lu",
        expected, record.sending, record.receiving, sdp::describe(record.reason).code.data(),
        sdp::describe(record.zero_copy_reason).code.data(), sent.tcp, sent.bcopy, sent.srcavail,
        sent.sinkavail, received.tcp, received.bcopy, received.srcavail, received.sinkavail);
}

std::uint64_t moved_by_sdp(const sdp::Record& record) {
    return sdp_bytes(record.sent) + sdp_bytes(record.received);
}

}  // namespace

bool under_library() {
    // Decided by the environment and not by asking, so that a library that fails to load is seen.
    static const bool preloaded = [] {
        const char* preload = std::getenv("LD_PRELOAD");
        return preload != nullptr && std::strstr(preload, "libsdp") != nullptr;
    }();
    return preloaded;
}

sdp::Record record_of(int fd) {
    sdp::Record record{};
    socklen_t size = sizeof record;
    CHECK(::getsockopt(fd, sdp::record_level, sdp::record_option, &record, &size) == 0);
    return record;
}

bool is_offloaded(int fd) {
    const sdp::Record record = record_of(fd);
    return record.sending != 0 && record.receiving != 0;
}

std::uint64_t sdp_bytes(const sdp::BytesByMode& bytes) {
    return bytes.bcopy + bytes.srcavail + bytes.sinkavail;
}

void expect_used_sdp(const End& end) {
    if (!under_library()) return;
    const sdp::Record record = record_of(end.fd);
    if (record.was_offloaded == 0 ||
        moved_by_sdp(record) <= moved_by_sdp(end.progress->when_warm)) {
        fail_with("bytes by SDP", record);
    }
}

void expect_on_sdp(const End& end) {
    if (!under_library()) return;
    const sdp::Record record = record_of(end.fd);
    const sdp::Record& before = end.progress->when_warm;
    if (!is_offloaded(end.fd) || record.reason != sdp::Reason::none ||
        record.sent.tcp != before.sent.tcp || record.received.tcp != before.received.tcp) {
        fail_with("to stay offloaded", record);
    }
    expect_used_sdp(end);
}

void expect_on_tcp(const End& end, sdp::Reason reason) {
    if (!under_library()) return;
    const sdp::Record record = record_of(end.fd);
    if (record.sending != 0 || record.receiving != 0 || record.reason != reason) {
        fail_with(sdp::describe(reason).code.data(), record);
    }
}

void expect_forced_mode(const End& end) {
    const char* mode = std::getenv("LIBSDP_MODE");
    if (!under_library() || mode == nullptr || std::strcmp(mode, "auto") == 0) return;
    const auto field = std::strcmp(mode, "bcopy") == 0      ? &sdp::BytesByMode::bcopy
                       : std::strcmp(mode, "srcavail") == 0 ? &sdp::BytesByMode::srcavail
                                                            : &sdp::BytesByMode::sinkavail;
    const sdp::Record record = record_of(end.fd);
    const std::uint64_t by_mode = record.sent.*field + record.received.*field;
    // Not all: on a busy machine a side that is 50 ms late makes some writes fall back.
    if (by_mode < moved_by_sdp(record) / 4 * 3 || by_mode == 0) fail_with(mode, record);
}
