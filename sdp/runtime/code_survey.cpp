// The code is read from its files: reading it in place would make all of it resident.
#include "sdp/runtime/code_survey.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "os/lock.h"
#include "os/side_stack.h"
#include "sdp/runtime/fork.h"
#include "sdp/runtime/ring_code.h"
#include "sdp/runtime/thread_state.h"

namespace sdp::code_survey {

constexpr std::uint32_t one_load = 2;
constinit std::atomic<std::uint32_t> state{one_load};

namespace {

constexpr std::size_t piece_size = 32 << 10, pieces_per_slice = 4;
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

struct Progress {
    std::vector<Text> texts;
    std::vector<char> buffer;
    std::uint32_t listed_state = 0;
    Instant next_listing{};
};

constinit os::Lock survey_lock;
constinit Progress* progress = nullptr;
constinit std::atomic<Instant> loads_are_over{};
// Null if several threads have loaded.
constinit std::atomic<const ThreadState*> loader{nullptr};

SDP_FORK_PART(
    survey_part, runtime::Rank::bell_pool, [] { survey_lock.lock(); }, [] { survey_lock.unlock(); },
    [] { survey_lock.reset(); });

class File {
public:
    explicit File(const char* path)
        : fd_{static_cast<int>(os::sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC))} {}
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() {
        if (fd_ >= 0) os::sys(SYS_close, fd_);
    }

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] bool may_open_later() const {
        return fd_ == -EMFILE || fd_ == -ENFILE || fd_ == -ENOMEM;
    }

private:
    const int fd_;
};

// A shared liburing's calls are seen, and the others are large and make none.
bool is_known(const Text& text) {
    constexpr std::array<std::string_view, 5> known{"liburing.so", "libc.so", "libm.so",
                                                    "libstdc++.so", "libgcc_s.so"};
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

// False if that must wait.
bool list_texts() {
    const Instant began = os::now();
    if (began < progress->next_listing) return false;
    if (began < loads_are_over.load() && loader != &this_thread) return false;
    const File maps{"/proc/self/maps"};
    if (maps.may_open_later()) return false;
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
    return true;
}

// Returns how many of `pieces` are left.
std::size_t read_text(Text& text, std::size_t pieces) {
    std::optional<File> file{std::in_place, text.path.c_str()};
    // As when it was deleted after its loading.
    const bool in_place = file->fd() < 0;
    if (in_place) file.emplace("/proc/self/mem");
    if (file->may_open_later()) return 0;
    if (file->fd() < 0) text.done = text.size;
    for (; pieces > 0 && text.done < text.size; --pieces) {
        const std::size_t size = std::min<std::uint64_t>(piece_size, text.size - text.done);
        const std::uint64_t offset = (in_place ? text.address : text.offset) + text.done;
        text.calls |= ring_code::calls_in(
            file->fd(), offset, std::span{progress->buffer}.first(size + ring_code::overlap));
        text.done += size;
    }
    if (text.calls == ring_code::both) state |= 1U;
    return pieces;
}

// False if there is nothing more to do for now.
bool read_slice() try {
    const std::unique_lock hold{survey_lock, std::try_to_lock};
    std::uint32_t current = state;
    if (!hold || current == 0 || found_ring_code()) return false;
    if (progress == nullptr) progress = new Progress;
    progress->buffer.resize(piece_size + ring_code::overlap);
    if (progress->listed_state != current && list_texts()) progress->listed_state = current;
    std::size_t pieces = pieces_per_slice;
    for (Text& text : progress->texts) {
        if (text.done < text.size) pieces = read_text(text, pieces);
        if (pieces == 0) return true;
    }
    if (progress->listed_state == current && state.compare_exchange_strong(current, 0)) {
        progress->listed_state = 0;
        progress->buffer = std::vector<char>{};
    }
    return false;
} catch (const std::bad_alloc&) {
    return false;
}

}  // namespace

void before_load() {
    const Instant now = os::now();
    const bool overlaps = now < loads_are_over.exchange(now + longest_load);
    if (loader.exchange(&this_thread) != &this_thread && overlaps) loader = nullptr;
    state += one_load;
}

void read_on(Slices slices) {
    if (all_is_harmless() || found_ring_code() || in_signal_handler()) return;
    os::on_side_stack([slices] {
        for (int left = static_cast<int>(slices); left > 0 && read_slice(); --left) continue;
    });
}

}  // namespace sdp::code_survey
