// What `sdp run` finds out before it calls go/.
#include "tools/sdp/go_program.h"

#ifdef SDP_GO

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "go/launch.h"

namespace sdp::tools {
namespace {

// A seccomp filter may answer ptrace with a core dump. Before Linux 5.16 that would also end this
// process, whose memory the tracer shares.
bool ptrace_kills() {
    if (::prctl(PR_GET_SECCOMP) == 0) return false;
    // While SIGCHLD is ignored there is no status to wait for.
    const auto inherited_action = std::signal(SIGCHLD, SIG_DFL);
    const pid_t child = ::fork();
    if (child == 0) {
        ::prctl(PR_SET_DUMPABLE, 0);
        ::ptrace(PTRACE_SEIZE, ::getpid(), nullptr, nullptr);
        ::_exit(0);
    }
    int status = 0;
    const bool survived = child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
    std::signal(SIGCHLD, inherited_action);
    return !survived;
}

}  // namespace

std::string become_go_program(const Executable& found, char* const* arguments,
                              const std::filesystem::path& library, bool wanted) {
    if (!wanted) return "is a Go program, and the setting go is not yes";
    if (found.is_static && ptrace_kills())
        return "is a Go program that is static, and a seccomp filter forbids ptrace";
    const std::filesystem::path guest = library.parent_path() / go::guest_name;
    go::TracerState tracer{0};
    const go::Obstacle obstacle = go::launch({.guest = guest.c_str(),
                                              .program = found.go_program.c_str(),
                                              .path = found.path.c_str(),
                                              .arguments = arguments,
                                              .environment = environ,
                                              .exec = [](auto... all) { ::execve(all...); },
                                              .tracer = tracer});
    return obstacle ? "is a Go program " + std::string{obstacle.view()} : "";
}

}  // namespace sdp::tools

#else

std::string sdp::tools::become_go_program(const Executable& /*found*/, char* const* /*arguments*/,
                                          const std::filesystem::path& /*library*/,
                                          bool /*wanted*/) {
    return "is a Go program, which the setting go reaches only on x86-64";
}

#endif
