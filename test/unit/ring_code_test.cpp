// Telling io_uring's raw system calls from other code, on both kinds of machine.
#include "sdp/runtime/ring_code.h"

#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "test/support/catch.h"

namespace {

namespace ring_code = sdp::ring_code;
using ring_code::Machine;
using namespace std::string_literals;

// `code` is given two pieces' worth of room, and begins at `start`.
unsigned calls_in_code(const std::string& code, Machine machine, std::size_t start = 8) {
    constexpr std::size_t piece = 512;
    const int file = ::memfd_create("code", 0);
    REQUIRE(::pwrite(file, code.data(), code.size(), static_cast<off_t>(start)) ==
            std::ssize(code));
    std::vector<char> buffer(piece + ring_code::overlap);
    const unsigned calls = ring_code::calls_in(file, 0, buffer, machine) |
                           ring_code::calls_in(file, piece, buffer, machine);
    ::close(file);
    return calls;
}

std::string words_of(std::initializer_list<std::uint32_t> words) {
    return {reinterpret_cast<const char*>(std::data(words)), 4 * words.size()};
}

}  // namespace

TEST_CASE("raw io_uring calls are recognised on x86-64") {
    const auto calls = [](const std::string& code) { return calls_in_code(code, Machine::x86_64); };
    const std::string syscall = "\x0f\x05", padding(200, '\x90');
    const std::string to_eax = "\xb8\xa9\1\0\0"s, to_edi = "\xbf\xaa\1\0\0"s;
    CHECK(calls(to_eax + syscall) == ring_code::setup);
    CHECK(calls("\x48\xc7\xc0\xaa\1\0\0"s + syscall) == ring_code::enter);
    CHECK(calls("\x48\xc7\x45\xf8\xaa\1\0\0\x48\x8b\x45\xf8"s + syscall) == ring_code::enter);
    // Calls of a function ahead and of one behind.
    CHECK(calls(to_edi + "\xe8\xc8\0\0\0"s + padding + syscall) == ring_code::enter);
    CHECK(calls(syscall + padding + to_edi + "\xe9\x2c\xff\xff\xff"s) == ring_code::enter);
    // A call of libc's syscall(), another number, and a displacement.
    CHECK(calls(to_edi + "\xe8\0\0\0\0"s + padding + syscall) == ring_code::none);
    CHECK(calls("\xb8\xa8\1\0\0"s + syscall) == ring_code::none);
    CHECK(calls("\x8b\x87\xa9\1\0\0"s + syscall) == ring_code::none);
    for (std::size_t start = 500; start < 520; ++start)
        CHECK(calls_in_code(to_eax + syscall, Machine::x86_64, start) == ring_code::setup);
}

TEST_CASE("raw io_uring calls are recognised on AArch64") {
    const auto calls = [](const std::string& code) {
        return calls_in_code(code, Machine::aarch64);
    };
    const std::string svc = words_of({0xd400'0001}), padding(200, 0);
    const std::string to_x8 = words_of({0xd280'3528}), to_w0 = words_of({0x5280'3540});
    CHECK(calls(to_x8 + svc) == ring_code::setup);
    CHECK(calls(to_w0 + words_of({0x9400'0033}) + padding + svc) == ring_code::enter);
    CHECK(calls(svc + padding + to_w0 + words_of({0x17ff'ffcc})) == ring_code::enter);
    CHECK(calls(to_w0 + words_of({0x9400'0001}) + padding + svc) == ring_code::none);
    CHECK(calls_in_code(to_x8 + svc, Machine::aarch64, 9) == ring_code::none);
}
