// What each place must look like.
#include "go/survey.h"

#include <algorithm>
#include <charconv>

#include "go/function_table.h"

namespace sdp::go {
namespace {

constexpr std::size_t no_match = std::string_view::npos;

struct Signature {
    Place place;
    int first_release, last_release;
    std::string_view name;
    // From the function's start, in hexadecimal: "??" is any byte, and "**" any number of them.
    std::string_view pattern;
};

constexpr std::string_view system_call_pattern =
    "4989f2 4889fa 4889ce 4889df 0f05 483d01f0ffff 7615 48f7d8 4889c1 48c7c0ffffffff"
    "48c7c300000000 c3 4889d3 48c7c100000000 c3";

// The linker drops this one from a program that starts no other.
constexpr std::string_view fork_name = "syscall.rawVforkSyscall";

constexpr auto signatures = std::to_array<Signature>({
    {Place::system_call, 19, 22, "runtime/internal/syscall.Syscall6", system_call_pattern},
    {Place::system_call, 23, 25, "internal/runtime/syscall.Syscall6", system_call_pattern},
    {Place::system_call, 26, newest_release, "internal/runtime/syscall/linux.Syscall6",
     system_call_pattern},
    {Place::epoll_create, 19, 19, "runtime.epollcreate1", "8b7c2408 b823010000 0f05 89442410 c3"},
    {Place::epoll_control, 19, 19, "runtime.epollctl",
     "8b7c2408 8b74240c 8b542410 4c8b542418 b8e9000000 0f05 89442420 c3"},
    {Place::epoll_wait, 19, 19, "runtime.epollwait",
     "8b7c2408 488b742410 8b542418 448b54241c 49c7c000000000 b819010000 0f05 89442420 c3"},
    {Place::exit, 19, newest_release, "runtime.exit", "8b7c2408 b8e7000000 0f05 c3"},
    {Place::fork_with_1_argument, 19, 19, fork_name,
     "488b7c2410 48c7c600000000 ** 488b442408 415c 0f05 4154 ** 4889442418 48c744242000000000 c3"},
    {Place::fork_with_2_arguments, 20, 21, fork_name,
     "488b7c2410 488b742418 48c7c200000000 ** 488b442408 415c 0f05 4154 **"
     "4889442420 48c744242800000000 c3"},
    {Place::fork_with_3_arguments, 22, newest_release, fork_name,
     "488b7c2410 488b742418 488b542420 49c7c200000000 ** 488b442408 415c 0f05 4154 **"
     "4889442428 48c744243000000000 c3"},
    {Place::signal_action, 19, newest_release, "runtime.rt_sigaction",
     "488b7c2408 488b742410 488b542418 4c8b542420 b80d000000 0f05 89442428 c3"},
    {Place::signal_action_by_libc, 19, newest_release, "runtime.callCgoSigaction",
     "** 488b7c2420 488b742428 488b542430 ** 4889e3 4883e4f0 ffd0 4889dc 89442438"},
    {Place::start_thread, 19, newest_release, "runtime.clone",
     "8b7c2408 488b742410 ** 4c8b6c2418 4c8b4c2420 4c8b642428 ** b838000000 0f05 4883f800 7405"
     "89442430 c3 4889f4 ** 4d896930 ** 4d89ce e8???????? 41ffd4"},
    {Place::end_thread, 19, newest_release, "runtime.exitThread",
     "488b442408 c70000000000 bf00000000 b83c000000 0f05"},
    {Place::set_thread_pointer, 19, newest_release, "runtime.settls",
     "** 4883c708 4889fe 48c7c702100000 48c7c09e000000 0f05"},
});

// Only plugin.Open needs this one.
constexpr std::string_view plugin_name = "plugin.lastmoduleinit";

// It leaves the goroutine's stack for its thread's, by the very fields that our entry uses.
constexpr std::string_view clock_name = "runtime.nanotime1";
constexpr std::string_view clock_pattern = "** 498b5e30 ** 4c3bb3???????? 7507 488b13 488b6238";
constexpr std::size_t clock_offset_from_end = 13;

// How Go's assembler renders a system call: its number is loaded just before, or its result is
// checked just after. The instruction's two bytes alone also occur within others.
constexpr std::array<std::string_view, 4> own_call_patterns{
    "** b8????0000 0f05", "** 48c7c0????0000 0f05", "** 488b4424?? 0f05", "** 0f05 483d01f0ffff"};

// Where the match ends. What follows a gap is taken at the first place where it fits.
std::size_t match(std::string_view pattern, std::string_view code) {
    const auto digit = [](char each) { return each <= '9' ? each - '0' : each - 'a' + 10; };
    std::size_t next = 0, at = 0;
    std::size_t after_gap = no_match, gap_end = 0;
    while (next < pattern.size()) {
        if (pattern[next] == ' ') {
            ++next;
        } else if (pattern[next] == '*') {
            after_gap = next += 2;
            gap_end = at;
        } else if (at < code.size() &&
                   (pattern[next] == '?' || digit(pattern[next]) * 16 + digit(pattern[next + 1]) ==
                                                static_cast<unsigned char>(code[at]))) {
            next += 2;
            ++at;
        } else if (at < code.size() && after_gap != no_match) {
            next = after_gap;
            at = ++gap_end;
        } else {
            return no_match;
        }
    }
    return at;
}

// As "go1.22.3". Empty for one before 1.18, which does not keep it in line.
std::string_view version_of(const Image& image) {
    constexpr std::string_view mark = "\xff Go buildinf:";
    constexpr std::size_t alignment = 16, flags_offset = 15, size_offset = 32;
    constexpr std::uint8_t inline_flag = 2;
    for (std::size_t index = image.segments.size(); index-- > 0;) {
        const Elf64_Phdr& segment = image.segments[index];
        if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
        const Address start = (image.bias + segment.p_vaddr + alignment - 1) & ~(alignment - 1);
        for (auto data = image.from(start); !data.empty(); data = slice(data, alignment)) {
            if (!data.starts_with(mark)) continue;
            if ((read_at<std::uint8_t>(data, flags_offset) & inline_flag) == 0) return {};
            // A size from 128 up takes a second byte.
            const auto size = read_at<std::uint8_t>(data, size_offset);
            const std::string_view text = slice(data, size_offset + (size < 128 ? 1 : 2), size);
            return slice(text, 0, text.find(' '));
        }
    }
    return {};
}

int release_of(std::string_view version) {
    constexpr std::string_view prefix = "go1.";
    int release = 0;
    if (version.starts_with(prefix))
        std::from_chars(version.data() + prefix.size(), version.data() + version.size(), release);
    return release;
}

bool makes_own_system_calls(const Function& function) {
    constexpr std::array<std::string_view, 5> go_itself{"runtime.", "runtime/", "syscall.",
                                                        "internal/", "time."};
    const auto is_prefix = [&](std::string_view each) { return function.name.starts_with(each); };
    const auto matches = [&](std::string_view each) {
        return match(each, function.code) != no_match;
    };
    // x/sys/unix has two of that name, for calls such as getpid.
    return std::ranges::none_of(go_itself, is_prefix) &&
           !function.name.ends_with("SyscallNoError") &&
           function.code.find("\x0f\x05") != no_match &&
           std::ranges::any_of(own_call_patterns, matches);
}

Obstacle unexpected(std::string_view name) {
    return {"whose ", name, " does not look as expected"};
}

bool applies(const Signature& signature, int release) {
    return signature.first_release <= release && release <= signature.last_release;
}

Obstacle note_function(const Function& function, int release, Survey& found) {
    if (function.name == clock_name) {
        const std::size_t end = match(clock_pattern, function.code);
        if (end == no_match) return unexpected(clock_name);
        found.goroutine_offset = read_at<std::uint32_t>(function.code, end - clock_offset_from_end);
    }
    for (const Signature& signature : signatures) {
        if (function.name != signature.name || !applies(signature, release)) continue;
        Address& place = found.places[static_cast<std::size_t>(signature.place)];
        if (place != 0 || function.address % sizeof(Address) != 0 ||
            match(signature.pattern, function.code) == no_match) {
            return unexpected(signature.name);
        }
        place = function.address;
    }
    if (makes_own_system_calls(function))
        return {"that enters the kernel by its own assembly code, in ", function.name};
    return {};
}

Obstacle find_places(const Image& image, Survey& found) {
    const std::string_view version = version_of(image);
    const int release = release_of(version);
    static_assert(oldest_release == 19 && newest_release == 26);
    if (release < oldest_release || release > newest_release) {
        return {"built with ", version.empty() ? "an old or unknown release" : version,
                ", and only Go 1.19 to 1.26 are known"};
    }
    const std::optional<FunctionTable> table = FunctionTable::find(image);
    if (!table) return {"whose table of functions was not found"};
    found.code_start = table->code_start;
    found.code_end = table->code_end;

    // Either has its own idea of what the thread pointer leads to.
    if (image.find(PT_INTERP) == nullptr &&
        (image.entry < table->code_start || image.entry >= table->code_end)) {
        return {"with a statically linked libc of its own"};
    }
    if (image.find(PT_INTERP) != nullptr && image.find(PT_TLS) == nullptr)
        return {"that reserves no thread-local storage"};
    // A plug-in calls a copy of the runtime that it brings along.
    if (image.find(PT_INTERP) != nullptr && table->has(plugin_name))
        return {"that can load Go plug-ins, which enter the kernel by their own code"};

    for (std::size_t index = 0; index < table->size(); ++index) {
        if (const std::optional<Function> function = table->assembled(index)) {
            if (const Obstacle obstacle = note_function(*function, release, found)) return obstacle;
        }
    }
    for (const Signature& signature : signatures) {
        if (applies(signature, release) && signature.name != fork_name &&
            found.places[static_cast<std::size_t>(signature.place)] == 0) {
            return unexpected(signature.name);
        }
    }
    return found.goroutine_offset == 0 ? unexpected(clock_name) : Obstacle{};
}

}  // namespace

Survey survey(const Image& image) {
    Survey found;
    found.obstacle = find_places(image, found);
    return found;
}

}  // namespace sdp::go
