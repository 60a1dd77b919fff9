// The child of a vfork rearranges its descriptors, while the library's table still describes the
// parent's. So its calls go to the kernel, and the library hears only which sockets it gives away.
#include "go/guest/children.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include <climits>

#include "go/guest/entry.h"
#include "go/launch.h"
#include "os/syscall.h"

namespace sdp::go {
namespace {

using preload::Notice;

constexpr long clone3_number = 435;  // older headers lack it
constexpr const char* running_file = "/proc/self/exe";
// Each takes a word of the stack.
constexpr std::size_t most_variables = 4096;

constinit Text<PATH_MAX> guest_path;
constinit std::array<char, PATH_MAX> first_path{};
constinit std::atomic<bool> following{false};

bool is_same_file(const struct stat& file, const char* path) {
    struct stat other {};
    return os::sys(SYS_stat, path, &other) == 0 && other.st_ino == file.st_ino &&
           other.st_dev == file.st_dev;
}

// The running file, or the one that has taken its place in an upgrade. A tracer would keep a file
// from granting privileges.
bool is_this_program(const char* path) {
    struct stat file {};
    return os::sys(SYS_stat, path, &file) == 0 &&
           (is_same_file(file, running_file) || is_same_file(file, first_path.data())) &&
           (file.st_mode & (S_ISUID | S_ISGID)) == 0 &&
           (os::sys(SYS_getuid) == 0 ||
            os::sys(SYS_getxattr, path, "security.capability", nullptr, 0) < 0);
}

bool fits_on_stack(char* const* environment) {
    std::size_t count = 0;
    while (environment != nullptr && environment[count] != nullptr) ++count;
    return count <= most_variables;
}

long plain_exec(const char* path, char* const* arguments, char* const* environment) {
    const Arguments all{os::to_register(path), os::to_register(arguments),
                        os::to_register(environment)};
    return this_thread.in_vfork_child ? in_kernel(SYS_execve, all) : in_library(SYS_execve, all);
}

long vfork_from(Call& call, long number, const Arguments& a) {
    // The child runs on in Go, and overwrites this.
    Address& return_address = *pointer_to<Address>(call.stack);
    const Address kept_return = return_address;
    void* const kept_top = this_thread.stack_top;
    this_thread.in_vfork_child = true;
    this_thread.first_copied_descriptor = INT_MAX;
    this_thread.call = nullptr;
    const long child = sdp_go_vfork(a[0], a[1], a[2], number, &call, &this_thread.stack_top);
    return_address = kept_return;
    this_thread.stack_top = kept_top;
    this_thread.in_vfork_child = false;
    this_thread.call = &call;
    await_tracer(this_thread.tracer);
    return child;
}

}  // namespace

void follow_execs(std::string_view guest) {
    guest_path = {guest};
    os::sys(SYS_readlink, running_file, first_path.data(), first_path.size() - 1);
    following = true;
}

void stop_following_execs() { following = false; }

void start_child(Call& call, int argument_count) {
    const long number = call.slot<long>(0);
    Arguments arguments{};
    for (int index = 0; index < argument_count; ++index)
        arguments[index] = call.slot<long>(8 + 8 * index);
    const auto give = [&](long result) {
        call.slot<long>(8 + 8 * argument_count) = is_error(result) ? -1 : result;
        call.slot<long>(16 + 8 * argument_count) = is_error(result) ? -result : 0;
    };
    const long flags = number == clone3_number ? *pointer_to<long>(arguments[0]) : arguments[0];
    if ((flags & CLONE_VM) == 0) return give(in_library(number, arguments));
    notify(Notice::will_vfork_and_exec, flags);
    give(0);
    give(vfork_from(call, number, arguments));
}

long perform_in_vfork_child(long number, const Arguments& a) {
    if (number == SYS_execve) return execute(a);
    // Go first copies descriptors out of the way, to numbers above all that it hands on, and then
    // puts each in its place. So one below those copies still means what it does in the parent.
    const bool copies = number == SYS_dup3;
    if ((copies || (number == SYS_fcntl && a[1] == F_SETFD)) &&
        a[0] < this_thread.first_copied_descriptor) {
        notify(Notice::will_hand_on, a[0]);
    }
    if (copies && (a[2] & O_CLOEXEC) != 0 && a[1] < this_thread.first_copied_descriptor)
        this_thread.first_copied_descriptor = static_cast<int>(a[1]);
    return in_kernel(number, a);
}

long execute(const Arguments& a) {
    const auto* path = pointer_to<const char>(a[0]);
    auto* arguments = pointer_to<char* const>(a[1]);
    auto* environment = pointer_to<char* const>(a[2]);
    if (following && is_this_program(path) && fits_on_stack(environment)) {
        launch({.guest = guest_path.c_str(),
                .program = path,
                .path = path,
                .arguments = arguments,
                .environment = environment,
                .exec = [](auto... all) { plain_exec(all...); },
                .tracer = this_thread.tracer});
    }
    return plain_exec(path, arguments, environment);
}

}  // namespace sdp::go
