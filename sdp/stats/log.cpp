// The library's log. Each message opens its destination anew, so no descriptor stays open.
#include "sdp/stats/log.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <climits>
#include <csignal>

#include "os/side_stack.h"
#include "os/syscall.h"

namespace sdp {
namespace {

using config::LogDestination;
using os::sys;

// Below PIPE_BUF, so that a line is atomic.
constexpr std::size_t max_line_bytes = 1024;

constinit int min_level = log_error;
constinit LogDestination destination = LogDestination::syslog;
constinit std::array<char, PATH_MAX> configured_path{};
constinit std::array<char, 64> program{};

template <std::size_t capacity>
class Text {
public:
    void add(fmt::string_view format, fmt::format_args arguments) {
        char* const end = bytes_.data() + size_;
        size_ += fmt::vformat_to_n(end, capacity - size_, format, arguments).out - end;
    }
    template <class... Arguments>
    void print(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
        add(unchecked(format), fmt::make_format_args(arguments...));
    }
    // Names and paths are other people's text, and must not forge a line or drive a terminal.
    void add_escaped(std::string_view text) {
        for (const char c : text) {
            if (c < ' ' || c > '~') {
                print("\\x{:02x}", static_cast<unsigned>(static_cast<unsigned char>(c)));
            } else if (size_ < capacity) {
                bytes_[size_++] = c;
            }
        }
    }
    [[nodiscard]] std::string_view view() const { return {bytes_.data(), size_}; }
    [[nodiscard]] const char* c_str() const { return bytes_.data(); }
    std::string_view with_newline() {
        bytes_[size_] = '\n';
        return {bytes_.data(), size_ + 1};
    }

private:
    std::array<char, capacity + 1> bytes_{};
    std::size_t size_ = 0;
};

using Line = Text<max_line_bytes>;

// Closes by a raw call, since close() is interposed.
class BriefFd {
public:
    explicit BriefFd(long fd) : fd_{fd} {}
    BriefFd(const BriefFd&) = delete;
    BriefFd& operator=(const BriefFd&) = delete;
    ~BriefFd() { reset(-1); }
    void reset(long fd) {
        if (fd_ >= 0) sys(SYS_close, fd_);
        fd_ = fd;
    }
    [[nodiscard]] long get() const { return fd_; }

private:
    long fd_;
};

void add_message(Line& line, std::string_view message) {
    line.add_escaped(program[0] != '\0' ? program.data() : program_invocation_short_name);
    line.print("[{}]: libsdp: ", sys(SYS_getpid));
    line.add_escaped(message);
}

// In UTC, because localtime takes locks and reads files.
void add_time(Line& line) {
    using namespace std::chrono;
    const auto now = floor<milliseconds>(system_clock::now());
    const year_month_day date{floor<days>(now)};
    const hh_mm_ss time{now - floor<days>(now)};
    line.print("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z ", int{date.year()}, unsigned{date.month()},
               unsigned{date.day()}, time.hours().count(), time.minutes().count(),
               time.seconds().count(), time.subseconds().count());
}

// Swallows the SIGPIPE or SIGXFSZ that the write may raise, but not one that the host had pending.
void write_without_signal(long fd, std::string_view text) {
    const auto bit = [](int signal) { return std::uint64_t{1} << (signal - 1); };
    const std::uint64_t both = bit(SIGPIPE) | bit(SIGXFSZ);
    std::uint64_t before = 0;
    std::uint64_t pending = 0;
    sys(SYS_rt_sigprocmask, SIG_BLOCK, &both, &before, sizeof both);
    sys(SYS_rt_sigpending, &pending, sizeof pending);
    const long result = sys(SYS_write, fd, text.data(), text.size());
    const std::uint64_t raised = bit(result == -EPIPE ? SIGPIPE : SIGXFSZ) & ~pending;
    if ((result == -EPIPE || result == -EFBIG) && raised != 0) {
        const timespec at_once{};
        sys(SYS_rt_sigtimedwait, &raised, nullptr, &at_once, sizeof raised);
    }
    sys(SYS_rt_sigprocmask, SIG_SETMASK, &before, nullptr, sizeof before);
}

void to_syslog(int level, std::string_view message) {
    const int severity = level >= log_error        ? LOG_ERR
                         : level == log_warning    ? LOG_WARNING
                         : level == log_connection ? LOG_INFO
                                                   : LOG_DEBUG;
    Line line;
    line.print("<{}>", LOG_USER | severity);
    add_message(line, message);
    const BriefFd socket{sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    static constexpr sockaddr_un address{AF_UNIX, "/dev/log"};
    sys(SYS_sendto, socket.get(), line.c_str(), line.view().size(), MSG_DONTWAIT | MSG_NOSIGNAL,
        &address, sizeof address);
}

void to_standard_error(std::string_view message) {
    // Under inetd, descriptor 2 is the connection itself, and a peer must see no stray byte.
    int domain = AF_UNIX;
    socklen_t size = sizeof domain;
    sys(SYS_getsockopt, STDERR_FILENO, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    pollfd room{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
    timespec at_once{};
    sys(SYS_ppoll, &room, 1, &at_once, nullptr, 0);
    if (domain != AF_UNIX || (room.revents & POLLOUT) == 0) return;
    Line line;
    add_message(line, message);
    write_without_signal(STDERR_FILENO, line.with_newline());
}

// No step follows a symbolic link, so it does not matter who could have planted one.
void enter(BriefFd& directory, std::string_view path) {
    while (!path.empty() && directory.get() >= 0) {
        Text<NAME_MAX + 1> name;
        name.print("{}", path.substr(0, path.find('/')));
        path.remove_prefix(std::min(name.view().size() + 1, path.size()));
        if (name.view().empty()) continue;
        directory.reset(sys(SYS_openat, directory.get(), name.c_str(),
                            O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    }
}

// OFED's places: /var/log/PATH for root, and /tmp/PATH.UID/log for others.
long open_log_file(long user) {
    const std::string_view path = configured_path.data();
    const std::size_t name_at = path.rfind('/') + 1;
    BriefFd directory{sys(SYS_openat, AT_FDCWD, "/", O_PATH | O_DIRECTORY | O_CLOEXEC)};
    if (!path.starts_with('/')) enter(directory, user == 0 ? "var/log" : "tmp");
    enter(directory, path.substr(0, name_at));
    const char* name = &configured_path[name_at];
    if (user != 0 && directory.get() >= 0) {
        Text<NAME_MAX + 1> own;
        own.print("{}.{}", name, user);
        sys(SYS_mkdirat, directory.get(), own.c_str(), S_IRWXU);
        enter(directory, own.view());
        struct stat status {};
        if (sys(SYS_fstat, directory.get(), &status) < 0 || status.st_uid != user) return -1;
        name = "log";
    }
    if (directory.get() < 0) return -1;
    return sys(SYS_openat, directory.get(), name,
               O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
               S_IRUSR | S_IWUSR);
}

bool to_file(std::string_view message) {
    const long user = sys(SYS_geteuid);
    const BriefFd file{open_log_file(user)};
    struct stat status {};
    // A second name could be a hard link that someone planted.
    if (sys(SYS_fstat, file.get(), &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != user || status.st_nlink != 1) {
        return false;
    }
    Line line;
    add_time(line);
    add_message(line, message);
    write_without_signal(file.get(), line.with_newline());
    return true;
}

void write_message(int level, fmt::string_view format, fmt::format_args arguments) {
    Text<max_line_bytes * 3 / 4> message;
    message.add(format, arguments);
    if (destination == LogDestination::standard_error) return to_standard_error(message.view());
    if (destination == LogDestination::file) {
        if (to_file(message.view())) return;
        message.print(" (not logged to {}, which is a link, another user's, or cannot be made)",
                      configured_path.data());
    }
    to_syslog(level, message.view());
}

}  // namespace

void log_configure(const config::Config& config) noexcept {
    const config::LogSettings& settings = config.log();
    min_level = settings.min_level;
    destination = settings.destination;
    configured_path[settings.path.copy(configured_path.data(), PATH_MAX - 1)] = '\0';
    const std::string_view name = program_invocation_short_name;
    program[name.copy(program.data(), program.size() - 1)] = '\0';
}

bool log_enabled(int level) noexcept { return level >= min_level; }

void log_formatted(int level, fmt::string_view format, fmt::format_args arguments) noexcept {
    os::on_side_stack([&] { write_message(level, format, arguments); });
}

}  // namespace sdp
