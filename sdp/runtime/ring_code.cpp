// A call's number is loaded, and soon after the kernel is entered, there or in a function that is
// called. Nothing is disassembled: it is enough that ordinary code does not look like that.
#include "sdp/runtime/ring_code.h"

#include <array>
#include <cstring>
#include <string_view>

#include "os/syscall.h"

namespace sdp::ring_code {
namespace {

using namespace std::string_view_literals;

constexpr std::uint32_t setup_number = 425, enter_number = 426;
// In bytes: from the number to the instruction or the call, and into the called function.
constexpr std::size_t reach = 128, reach_of_call = 48;
using Excerpt = std::array<char, reach>;

std::string_view read(int file, std::uint64_t offset, std::span<char> into) {
    const long got = os::sys(SYS_pread64, file, into.data(), into.size(), offset);
    return {into.data(), got > 0 ? static_cast<std::size_t>(got) : 0};
}

std::uint32_t word_at(std::string_view code, std::size_t at) {
    std::uint32_t word = 0;
    if (at + sizeof word <= code.size()) std::memcpy(&word, &code[at], sizeof word);
    return word;
}

bool enters_kernel(int file, std::uint64_t offset, Machine machine) {
    Excerpt excerpt;
    const std::string_view instruction = machine == Machine::x86_64 ? "\x0f\x05" : "\1\0\0\xd4"sv;
    return read(file, offset, excerpt).find(instruction) != std::string_view::npos;
}

// How far from `at` a call or jump there leads; 0 if there is none.
std::int64_t leap_at(std::string_view code, std::size_t at, Machine machine) {
    if (machine == Machine::x86_64) {
        const bool leaps = code[at] == '\xe8' || code[at] == '\xe9';
        return leaps ? std::int64_t{static_cast<std::int32_t>(word_at(code, at + 1))} + 5 : 0;
    }
    const std::uint32_t word = word_at(code, at);
    const bool leaps = at % 4 == 0 && (word & 0x7c00'0000U) == 0x1400'0000U;
    return leaps ? static_cast<std::int32_t>(word << 6U) / 16 : 0;
}

bool leads_to_kernel(int file, std::uint64_t offset, Machine machine) {
    if (enters_kernel(file, offset, machine)) return true;
    std::array<char, reach_of_call> excerpt{};
    const std::string_view code = read(file, offset, excerpt);
    for (std::size_t at = 0; at < code.size(); ++at) {
        const std::int64_t leap = leap_at(code, at, machine);
        if (leap != 0 && enters_kernel(file, offset + at + leap, machine)) return true;
    }
    return false;
}

// Whether the constant at `offset` is moved into a register or a local variable.
bool is_moved(int file, std::uint64_t offset) {
    std::array<char, 4> excerpt{};
    const std::uint32_t before = word_at(read(file, offset - excerpt.size(), excerpt), 0);
    return (before & 0xf800'0000U) == 0xb800'0000U || (before & 0xf8ff'0000U) == 0xc0c7'0000U ||
           (before & 0x00ff'ff00U) == 0x0045'c700U;
}

bool makes_call(int file, std::uint64_t offset, std::string_view code, std::uint32_t number,
                Machine machine) {
    const bool x86 = machine == Machine::x86_64;
    // The constant itself; or MOVZ of it, into any register of either width.
    const std::uint32_t wanted = x86 ? number : 0x5280'0000U | number << 5U;
    const std::uint32_t mask = x86 ? ~0U : 0x7fff'ffe0U;
    const std::size_t rare_byte = x86 ? 0 : 1;
    const auto rare = static_cast<char>(wanted >> (8 * rare_byte));
    for (std::size_t found = code.find(rare, rare_byte); found != std::string_view::npos;
         found = code.find(rare, found + 1)) {
        const std::size_t at = found - rare_byte;
        if ((word_at(code, at) & mask) == wanted &&
            (x86 ? is_moved(file, offset + at) : (offset + at) % 4 == 0) &&
            leads_to_kernel(file, offset + at + sizeof wanted, machine)) {
            return true;
        }
    }
    return false;
}

}  // namespace

unsigned calls_in(int file, std::uint64_t offset, std::span<char> buffer, Machine machine) {
    const std::string_view code = read(file, offset, buffer);
    return (makes_call(file, offset, code, setup_number, machine) ? setup : none) |
           (makes_call(file, offset, code, enter_number, machine) ? enter : none);
}

}  // namespace sdp::ring_code
