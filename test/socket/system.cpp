// Checked wrappers for the waits, options and process calls that scenarios keep needing.
#include <sys/prctl.h>
#include <sys/wait.h>

#include <climits>
#include <ctime>

#include "test/socket/harness.h"

void sleep_ms(int ms) {
    timespec left{ms / 1000, ms % 1000 * 1'000'000L};
    while (::nanosleep(&left, &left) != 0) continue;
}

std::int64_t now_ms() {
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

unsigned await(int fd, short events) {
    pollfd entry{fd, events, 0};
    int ready = 0;
    do {
        ready = ::poll(&entry, 1, patience_ms);
    } while (ready < 0 && errno == EINTR);
    if (ready != 1) fail("poll never reported events %#x", static_cast<unsigned>(events));
    return static_cast<unsigned>(entry.revents);
}

void await_bytes(int fd, std::size_t size) {
    const auto give_up = now_ms() + patience_ms;
    for (int waiting = 0;; sleep_ms(1)) {
        CHECK(::ioctl(fd, FIONREAD, &waiting) == 0);
        if (static_cast<std::size_t>(waiting) >= size) return;
        if (now_ms() > give_up) fail("FIONREAD stays at %d, short of %zu", waiting, size);
    }
}

unsigned ready_now(int fd) {
    pollfd entry{fd, POLLIN | POLLOUT | POLLPRI | POLLRDHUP, 0};
    CHECK(::poll(&entry, 1, 0) >= 0);
    return static_cast<unsigned>(entry.revents);
}

void await_asleep(pid_t id) {
    char path[64];
    std::snprintf(path, sizeof path, "/proc/%d/stat", id);
    const auto give_up = now_ms() + patience_ms;
    // Several looks in a row, since a thread also sleeps briefly on its way, as on a lock.
    for (int looks = 0; looks < 3; sleep_ms(1)) {
        char text[256]{};
        const int fd = ::open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || ::read(fd, text, sizeof text - 1) <= 0) fail("it ended instead of blocking");
        ::close(fd);
        looks = std::strrchr(text, ')')[2] == 'S' ? looks + 1 : 0;
        CHECK(now_ms() < give_up);
    }
}

int get_option(int fd, int level, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    CHECK(::getsockopt(fd, level, name, &value, &size) == 0);
    return value;
}

void set_option(int fd, int level, int name, int value) {
    CHECK(::setsockopt(fd, level, name, &value, sizeof value) == 0);
}

void set_timeout(int fd, int name, int ms) {
    const timeval limit{ms / 1000, ms % 1000 * 1000L};
    CHECK(::setsockopt(fd, SOL_SOCKET, name, &limit, sizeof limit) == 0);
}

void set_nonblocking(int fd, bool on) {
    const int flags = ::fcntl(fd, F_GETFL);
    CHECK(::fcntl(fd, F_SETFL, on ? flags | O_NONBLOCK : flags & ~O_NONBLOCK) == 0);
}

void close_with_reset(int fd) {
    const linger at_once{1, 0};
    CHECK(::setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) == 0);
    CHECK(::close(fd) == 0);
}

void handle(int signal, void (*handler)(int), int flags) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = flags;
    CHECK(::sigaction(signal, &action, nullptr) == 0);
}

pid_t fork_tied() {
    const pid_t child = ::fork();
    CHECK(child >= 0);
    if (child == 0) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

int reap(pid_t child) {
    int status = 0;
    CHECK(::waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

const char* own_path() {
    static char path[PATH_MAX];
    if (path[0] == '\0') CHECK(::readlink("/proc/self/exe", path, sizeof path - 1) > 0);
    return path;
}
