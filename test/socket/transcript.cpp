// Prints the transcript, unbuffered so that forked children and signal handlers can add to it.
#include <cstdarg>

#include "test/socket/harness.h"

namespace {

void print_line(int fd, const char* format, va_list arguments) {
    char line[512];
    std::vsnprintf(line, sizeof line - 1, format, arguments);
    const std::size_t size = std::strlen(line);
    line[size] = '\n';
    if (::write(fd, line, size + 1) < 0) ::_exit(1);
}

}  // namespace

void note(const char* format, ...) {
    const int saved = errno;
    va_list arguments;
    va_start(arguments, format);
    print_line(STDOUT_FILENO, format, arguments);
    va_end(arguments);
    errno = saved;
}

void fail(const char* format, ...) {
    const char* error = ::strerrorname_np(errno);
    va_list arguments;
    va_start(arguments, format);
    print_line(STDERR_FILENO, format, arguments);
    va_end(arguments);
    std::fprintf(stderr, "FAILED with errno %s\n", error);
    // Not _exit, which the library interposes: its state may be what is broken.
    ::kill(::getpid(), SIGKILL);
    std::abort();
}

long show(const char* call, long result) {
    if (result < 0) {
        note("%s = %s", call, ::strerrorname_np(errno));
    } else {
        note("%s = %ld", call, result);
    }
    return result;
}

void show_events(const char* what, unsigned events) {
    const auto name = [&](unsigned bit, const char* text) { return events & bit ? text : ""; };
    note("%s:%s%s%s%s%s%s%s", what, name(POLLIN, " IN"), name(POLLPRI, " PRI"),
         name(POLLOUT, " OUT"), name(POLLRDHUP, " RDHUP"), name(POLLHUP, " HUP"),
         name(POLLERR, " ERR"), name(POLLNVAL, " NVAL"));
}
