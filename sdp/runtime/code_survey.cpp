// The code is read from its files: reading it in place would make all of it resident.
#include "sdp/runtime/code_survey.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "os/lock.h"
#include "os/opened_file.h"
#include "os/side_stack.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/ring_code.h"
#include "sdp/runtime/thread_state.h"

namespace sdp::code_survey {

constexpr std::uint32_t one_load = 2;
constinit std::atomic<std::uint32_t> state{one_load};

namespace {

constexpr std::size_t piece_size = 32 << 10;
// Nothing tells when another thread's load is over.
constexpr Duration longest_load = std::chrono::seconds{1};
// For a program that keeps loading.
constexpr int rest_per_listing = 200;
constexpr Duration most_rest_saved = std::chrono::seconds{30};

struct Text {
    std::string path;
    std::uint64_t address = 0, size = 0, offset = 0, inode = 0;
    std::uint64_t done = 0;
    unsigned calls = ring_code::none;
};

// Those that may be under way.
struct alignas(8) Loads {
    std::uint32_t over_at = 0;  // in steps of the clock
    std::uint32_t thread = 0;   // or 0, if there are several

    static std::uint32_t step_of(Instant time) {
        return time.time_since_epoch() / (longest_load / 8);
    }
    static std::uint32_t caller() { return static_cast<std::uint32_t>(os::sys(SYS_gettid)); }
};

struct Progress {
    std::vector<Text> texts;
    std::vector<char> buffer;
    std::uint32_t listed_state = 0;
    bool listed_all = false;  // no load was under way
    Instant next_listing{};
};

constinit os::Lock survey_lock;
constinit Progress* progress = nullptr;
constinit std::atomic<Loads> loads{};

SDP_FORK_PART(
    survey_part, runtime::Rank::bell_pool, [] { survey_lock.lock(); }, [] { survey_lock.unlock(); },
    [] {
        survey_lock.reset();
        loads = Loads{};
    });

// A shared liburing's calls are seen, and the others are large and make none.
bool is_known(const Text& text) {
    constexpr std::array<std::string_view, 6> known{"liburing.so", "ld-linux",     "libc.so",
                                                    "libm.so",     "libstdc++.so", "libgcc_s.so"};
    const std::string_view name = std::string_view{text.path}.substr(text.path.rfind('/') + 1);
    return reinterpret_cast<std::uintptr_t>(&before_load) - text.address < text.size ||
           std::ranges::any_of(known, [=](auto each) { return name.starts_with(each); });
}

// `line` is one of /proc/self/maps.
void note_mapping(const std::string& line, std::vector<Text>& texts) {
    Text text;
    std::uint64_t end = 0;
    int path_at = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel's numbers fit
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*2cxp %" SCNx64 " %*s %" SCNu64 " %n",
                    &text.address, &end, &text.offset, &text.inode, &path_at) != 4 ||
        text.inode == 0) {
        return;
    }
    text.size = end - text.address;
    text.path = line.substr(path_at);
    if (is_known(text)) return;
    const auto earlier = std::ranges::find_if(progress->texts, [&](const Text& each) {
        return each.address == text.address && each.size == text.size && each.inode == text.inode;
    });
    texts.push_back(earlier != progress->texts.end() ? *earlier : text);
}

void list_texts(std::uint32_t current) {
    if (progress->listed_state == current && progress->listed_all) return;
    const Instant began = os::now();
    const Loads recent = loads;
    const bool settled =
        Loads::step_of(began) >= recent.over_at || recent.thread == Loads::caller();
    if (began < progress->next_listing || (progress->listed_state == current && !settled)) return;
    const os::OpenedFile maps{"/proc/self/maps"};
    if (maps.may_open_later()) return;
    std::vector<char>& buffer = progress->buffer;
    std::vector<Text> texts;
    std::string lines;
    for (long got = 0; (got = os::sys(SYS_read, maps.fd(), buffer.data(), buffer.size())) > 0;) {
        lines.append(buffer.data(), got);
        std::size_t start = 0;
        for (std::size_t end = 0; (end = lines.find('\n', start)) != std::string::npos;
             start = end + 1) {
            const std::string_view line = std::string_view{lines}.substr(start, end - start);
            if (line.find("xp ") != std::string_view::npos) note_mapping(std::string{line}, texts);
        }
        lines.erase(0, start);
    }
    progress->next_listing = std::max(progress->next_listing, began - most_rest_saved) +
                             (os::now() - began) * rest_per_listing;
    progress->texts = std::move(texts);
    progress->listed_state = current;
    progress->listed_all = settled;
}

// Returns how much it has read. It opens the file once, since on NFS that is a round trip.
std::size_t read_text(Text& text, std::size_t wanted) {
    std::optional<os::OpenedFile> file{std::in_place, text.path.c_str()};
    // As when it was deleted after its loading.
    const bool in_place = !*file;
    if (in_place) file.emplace("/proc/self/mem");
    if (file->may_open_later()) return 0;
    if (!*file) return text.size - std::exchange(text.done, text.size);
    const std::uint64_t before = text.done;
    while (text.done < text.size && text.done - before < wanted) {
        const std::size_t size = std::min<std::uint64_t>(piece_size, text.size - text.done);
        text.calls |=
            ring_code::calls_in(file->fd(), (in_place ? text.address : text.offset) + text.done,
                                std::span{progress->buffer}.first(size + ring_code::overlap));
        text.done += size;
    }
    if (text.calls == ring_code::both) state |= 1U;
    return text.done - before;
}

// The same; 0 if there is nothing more to do for now.
std::size_t take_step(std::size_t wanted) try {
    const std::unique_lock hold{survey_lock, std::try_to_lock};
    std::uint32_t current = state;
    if (!hold || current == 0 || found_ring_code() || process::filtered()) return 0;
    if (progress == nullptr) progress = new Progress;
    progress->buffer.resize(piece_size + ring_code::overlap);
    list_texts(current);
    for (Text& text : progress->texts) {
        if (text.done < text.size) return read_text(text, wanted);
    }
    if (progress->listed_state == current && progress->listed_all &&
        state.compare_exchange_strong(current, 0)) {
        progress->listed_state = 0;
        progress->buffer = std::vector<char>{};
    }
    return 0;
} catch (const std::bad_alloc&) {
    return 0;
}

}  // namespace

void before_load() {
    if (process::filtered()) return;
    const Instant now = os::now();
    const std::uint32_t caller = Loads::caller();
    for (Loads before = loads;;) {
        const bool alone = before.thread == caller || Loads::step_of(now) >= before.over_at;
        if (loads.compare_exchange_weak(before,
                                        {Loads::step_of(now + longest_load), alone ? caller : 0}))
            break;
    }
    state += one_load;
}

void read_on(std::size_t bytes) {
    if (all_is_harmless() || found_ring_code() || in_signal_handler()) return;
    os::on_side_stack([bytes] {
        for (std::size_t read = 0, step = 1; read < bytes && step > 0; read += step)
            step = take_step(bytes - read);
    });
}

void await_end() { const std::lock_guard hold{survey_lock}; }

}  // namespace sdp::code_survey
