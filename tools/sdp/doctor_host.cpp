// The doctor's checks for connections within one host.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "tools/common/library.h"
#include "tools/sdp/doctor.h"
#include "tools/sdp/fd.h"
#include "tools/sdp/output.h"

namespace sdp::tools {
namespace {

constexpr int killed_by_filter = -1;

// Returns the probe's errno. It runs in a child, since a seccomp filter may kill the caller.
template <class Probe>
int in_child(Probe probe) {
    const auto child = static_cast<pid_t>(checked(::fork(), "fork"));
    if (child == 0) ::_exit(probe() ? 0 : errno);
    int status = 0;
    checked(::waitpid(child, &status, 0), "waitpid");
    return WIFEXITED(status) ? WEXITSTATUS(status) : killed_by_filter;
}

std::string cause_of(int error) {
    return error == killed_by_filter ? "the process is killed for trying" : std::strerror(error);
}

bool can_share_memory() {
    constexpr std::size_t bytes = 4096;
    const Fd memory{::memfd_create("sdp-doctor", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    return memory && ::ftruncate(memory.get(), bytes) == 0 &&
           ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0 &&
           ::mmap(nullptr, bytes, PROT_WRITE, MAP_SHARED, memory.get(), 0) != MAP_FAILED;
}

// Yama treats a child that reaches into its parent as it does two unrelated processes.
bool can_copy_with_parent() {
    static char word = 0;
    const iovec place{.iov_base = &word, .iov_len = 1};
    return ::process_vm_readv(::getppid(), &place, 1, &place, 1, 0) == 1 &&
           ::process_vm_writev(::getppid(), &place, 1, &place, 1, 0) == 1;
}

int yama_scope() {
    int scope = 0;
    std::ifstream{"/proc/sys/kernel/yama/ptrace_scope"} >> scope;
    return scope;
}

bool can_copy_once_admitted() {
    // This admits our own descendants.
    ::prctl(PR_SET_PTRACER, ::getpid());
    const bool allowed = in_child(can_copy_with_parent) == 0;
    ::prctl(PR_SET_PTRACER, 0);
    return allowed;
}

}  // namespace

Finding check_library() {
    try {
        return {"library", Verdict::ok, find_library()};
    } catch (const std::runtime_error& error) {
        return {"library", Verdict::failure, error.what(), "Install the package again."};
    }
}

Finding check_config(const config::Config& config) {
    if (config.failed()) {
        return {"config", Verdict::failure, config.error_text(),
                "Until that is mended all stays on TCP. 'sdp config check' lists every error."};
    }
    if (!config.forced_by().empty()) {
        return {"config", Verdict::ok,
                fmt::format("{} is set; no file is read", config.forced_by())};
    }
    return {"config", Verdict::ok,
            config.path().empty() ? "no file; the defaults hold" : config.path()};
}

Finding check_shared_memory() {
    std::signal(SIGCHLD, SIG_DFL);
    const int error = in_child(can_share_memory);
    if (error == 0) return {"shared memory", Verdict::ok, "a sealed memfd can be made and mapped"};
    return {"shared memory", Verdict::failure, "cannot make a sealed memfd: " + cause_of(error),
            "Allow memfd_create in the seccomp profile, and raise 'ulimit -f' and 'ulimit -v'."};
}

Finding check_process_copies(const config::Settings& settings) {
    const std::string subject = "zero copy";
    const int error = in_child(can_copy_with_parent);
    const int scope = yama_scope();
    if (error == 0 && (scope == 0 || settings.allow_ptrace)) {
        return {subject, Verdict::ok, "one user's processes may copy from and to each other"};
    }
    if (error == 0) {
        return {subject, Verdict::note, "allowed for this privileged user, but Yama limits others",
                "Run 'sdp doctor' as the service's user."};
    }
    if (scope == 1 && can_copy_once_admitted()) {
        if (settings.allow_ptrace) return {subject, Verdict::ok, "allow_ptrace satisfies Yama"};
        return {subject, Verdict::warning,
                "Yama forbids copies between processes, so large transfers go by BCopy",
                "Add 'set allow_ptrace yes' on both ends. That also lets them debug each other."};
    }
    if (scope > 1) {
        return {subject, Verdict::warning,
                fmt::format("Yama's ptrace_scope is {}, so large transfers go by BCopy", scope),
                "Set the sysctl kernel.yama.ptrace_scope to 1, and 'set allow_ptrace yes'."};
    }
    const bool filtered = ::prctl(PR_GET_SECCOMP) > 0;
    return {subject, error == killed_by_filter ? Verdict::failure : Verdict::warning,
            fmt::format("{} forbids copies between processes: {}",
                        filtered ? "a seccomp filter" : "the kernel", cause_of(error)),
            "Allow process_vm_readv and process_vm_writev in the seccomp profile or security "
            "policy, or 'set mode bcopy'."};
}

}  // namespace sdp::tools
