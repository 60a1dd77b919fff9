// Names, entries, and sweeping up after those who were killed.
#include "sdp/meeting/meeting_dir.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <string_view>

#include "sdp/runtime/process_state.h"

namespace sdp::meeting_dir {
namespace {

using os::sys;

constexpr std::string_view entry_prefix = "libsdp-";
constexpr Duration sweep_period = std::chrono::seconds{1};
// A sweep runs within a call of the program's, so a large directory takes several.
constexpr Duration unfinished_sweep_period = std::chrono::milliseconds{10};
constexpr int most_listed = 2048;
constexpr int most_probed = 128;

constinit std::atomic<Instant> next_sweep{};
constinit std::atomic<long> sweep_position{0};

const char* folder_path() { return process::configuration().values().meeting_dir.c_str(); }

Reason reason_for_error(long error) {
    switch (-error) {
        case ENOENT:
        case ENOTDIR:
        case ELOOP:
        case ENAMETOOLONG:
            return Reason::meeting_dir_missing;
        case ENOSPC:
        case EDQUOT:
            return Reason::meeting_dir_full;
        case EMFILE:
        case ENFILE:
        case ENOMEM:
        case ENOBUFS:
            return Reason::no_resources;
        default:
            return Reason::meeting_dir_denied;
    }
}

// Neither bind nor connect starts from a descriptor, and both take only a short path.
sockaddr_un by_descriptor(long fd, std::string_view below = {}) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    fmt::format_to_n(address.sun_path, sizeof address.sun_path - 1, "/proc/thread-self/fd/{}{}{}",
                     fd, below.empty() ? "" : "/", below);
    return address;
}

// An entry that is a socket and has no name elsewhere, held so that it cannot be swapped.
class PinnedEntry {
public:
    PinnedEntry(long folder, const char* name)
        : fd_{sys(SYS_openat, folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)} {
        struct stat file {};
        is_socket_ = fd_ >= 0 && sys(SYS_fstat, fd_, &file) == 0 && S_ISSOCK(file.st_mode) &&
                     file.st_nlink == 1;
    }
    PinnedEntry(const PinnedEntry&) = delete;
    PinnedEntry& operator=(const PinnedEntry&) = delete;
    ~PinnedEntry() {
        if (fd_ >= 0) sys(SYS_close, fd_);
    }

    explicit operator bool() const { return is_socket_; }
    [[nodiscard]] long connect(int type) const {
        if (!is_socket_) return -ENOENT;
        const long socket = sys(SYS_socket, AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (socket < 0) return socket;
        const sockaddr_un address = by_descriptor(fd_);
        const long result = sys(SYS_connect, socket, &address, sizeof address);
        if (result == 0) return socket;
        sys(SYS_close, socket);
        return result;
    }
    // The directory decides who gets in, whatever our user and umask.
    void open_to_all() const {
        const sockaddr_un address = by_descriptor(fd_);
        if (is_socket_) sys(SYS_fchmodat, AT_FDCWD, &address.sun_path[0], 0666);
    }

private:
    long fd_;
    bool is_socket_ = false;
};

// A socket of another type leaves no caller behind at one that is alive.
bool remove_if_dead(long folder, const char* name) {
    const long result = PinnedEntry{folder, name}.connect(SOCK_DGRAM);
    if (result >= 0) sys(SYS_close, result);
    return result == -ECONNREFUSED && sys(SYS_unlinkat, folder, name, 0) == 0;
}

// False if it has yet to reach the directory's end.
bool sweep_on(long listing) {
    sys(SYS_lseek, listing, sweep_position.load(), SEEK_SET);
    alignas(dirent64) std::array<char, 4096> entries;  // NOLINT(*-member-init): the kernel fills it
    int listed = 0;
    int probed = 0;
    for (long size = 0;
         (size = sys(SYS_getdents64, listing, entries.data(), entries.size())) > 0;) {
        for (long at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
            at += entry->d_reclen;
            if ((entry->d_type == DT_SOCK || entry->d_type == DT_UNKNOWN) &&
                std::string_view{entry->d_name}.starts_with(entry_prefix)) {
                remove_if_dead(listing, entry->d_name);
                ++probed;
            }
            sweep_position = entry->d_off;
            if (++listed == most_listed || probed == most_probed) return false;
        }
    }
    sweep_position = 0;
    return true;
}

void sweep_if_due(long folder) {
    const Instant now = os::now();
    Instant due = next_sweep;
    if (now < due || !next_sweep.compare_exchange_strong(due, now + sweep_period)) return;
    const long listing = sys(SYS_openat, folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (listing < 0) return;
    if (!sweep_on(listing)) next_sweep = os::now() + unfinished_sweep_period;
    sys(SYS_close, listing);
}

}  // namespace

Name server_name(const tcp::Address& client, std::uint32_t stamp) {
    Name name{};
    fmt::format_to_n(name.data(), name.size() - 1, "{}1-{}-{:x}", entry_prefix,
                     client.port[0] << 8U | client.port[1], stamp / stamps_per_name);
    return name;
}

Name ticket_name(int socket) {
    Name name{};
    fmt::format_to_n(name.data(), name.size() - 1, "{}ticket-{:x}", entry_prefix,
                     tcp::option<std::uint64_t>(socket, SOL_SOCKET, SO_COOKIE));
    return name;
}

bool is_set() { return *folder_path() != '\0'; }

Reason obstacle() {
    const Folder folder;
    if (folder.fd() < 0) return reason_for_error(folder.fd());
    // By the way that a dial takes, which also needs /proc.
    const sockaddr_un way = by_descriptor(folder.fd());
    if (const long access = sys(SYS_faccessat, AT_FDCWD, &way.sun_path[0], W_OK | X_OK); access < 0)
        return reason_for_error(access);
    struct statfs system {};
    if (sys(SYS_fstatfs, folder.fd(), &system) < 0 || system.f_files == 0 || system.f_ffree > 0)
        return Reason::none;
    sweep_if_due(folder.fd());
    return Reason::meeting_dir_full;
}

Folder::Folder()
    : fd_{sys(SYS_openat, AT_FDCWD, folder_path(), O_PATH | O_DIRECTORY | O_CLOEXEC)} {}

Folder::~Folder() {
    if (fd_ >= 0) sys(SYS_close, fd_);
}

bool Folder::has(const Name& name) const {
    return fd_ >= 0 && static_cast<bool>(PinnedEntry{fd_, name.data()});
}

long Folder::dial(const Name& name) const {
    return fd_ < 0 ? fd_ : PinnedEntry{fd_, name.data()}.connect(SOCK_STREAM);
}

Reason Entry::make(int socket, const Name& name) {
    remove();
    const Folder folder;
    if (folder.fd() < 0) return reason_for_error(folder.fd());
    sweep_if_due(folder.fd());
    const sockaddr_un address = by_descriptor(folder.fd(), name.data());
    long result = sys(SYS_bind, socket, &address, sizeof address);
    if (result == -EADDRINUSE && remove_if_dead(folder.fd(), name.data()))
        result = sys(SYS_bind, socket, &address, sizeof address);
    if (result < 0) return result == -EADDRINUSE ? Reason::meeting : reason_for_error(result);
    name_ = name;
    PinnedEntry{folder.fd(), name.data()}.open_to_all();
    return Reason::none;
}

void Entry::remove() {
    if (name_[0] == '\0') return;
    const Folder folder;
    if (folder.fd() >= 0) sys(SYS_unlinkat, folder.fd(), name_.data(), 0);
    name_ = {};
}

}  // namespace sdp::meeting_dir
