// A dynamic program gets the guest as a preload, and a static one through the tracer.
#include "go/launch.h"

#include <alloca.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <optional>

#include "go/survey.h"
#include "os/syscall.h"

namespace sdp::go {
namespace {

constexpr std::string_view library_name = "libsdp.so";

using Variable = Text<2 * PATH_MAX>;

// The loader takes the last.
char* const* find_preload(char* const* environment) {
    char* const* found = nullptr;
    for (char* const* each = environment; each != nullptr && *each != nullptr; ++each) {
        if (std::string_view{*each}.starts_with(preload_prefix)) found = each;
    }
    return found;
}

// What comes before the library's name in its entry. That is nothing if it is on the search path.
std::optional<std::string_view> folder_of_library(std::string_view entries) {
    while (!entries.empty()) {
        const std::string_view entry = slice(entries, 0, entries.find_first_of(": "));
        const std::size_t name = entry.rfind('/') + 1;
        if (slice(entry, name) == library_name) return slice(entry, 0, name);
        entries = slice(entries, entry.size() + 1);
    }
    return std::nullopt;
}

Obstacle examine(const char* program, bool& is_dynamic) {
    ImageFile file{program};
    if (file.image().segments.empty()) return {"for another processor"};
    is_dynamic = file.image().find(PT_INTERP) != nullptr;
    Obstacle obstacle = survey(file.image()).obstacle;
    if (obstacle && file.relocate()) obstacle = survey(file.image()).obstacle;
    if (!obstacle && !file.may_change_code())
        return {"whose code this system forbids changing in memory"};
    return obstacle;
}

// The helper would be the first process of such a namespace, which would end with it.
bool children_get_other_ids() {
    struct stat own {};
    struct stat theirs {};
    os::sys(SYS_stat, "/proc/thread-self/ns/pid", &own);
    os::sys(SYS_stat, "/proc/thread-self/ns/pid_for_children", &theirs);
    return own.st_ino != theirs.st_ino;
}

[[gnu::noinline]] Obstacle launch_static(const Launch& what, std::string_view folder) {
    if (os::sys(SYS_access, loader_path, R_OK) < 0)
        return {"that is static, and needs ", loader_path};
    if (children_get_other_ids()) return {"that is static, and is about to start a PID namespace"};
    const Variable preload{preload_prefix, folder, library_name};
    const Tracer tracer{what.guest, preload.c_str(), what.tracer};
    if (tracer.attached()) what.exec(what.path, what.arguments, what.environment);
    return {"that is static, and cannot be started under ptrace here"};
}

[[gnu::noinline]] Obstacle launch_dynamic(const Launch& what, char* const* preload,
                                          std::string_view folder) {
    const Variable longer{*preload, ":", folder, guest_name};
    if (longer.full()) return {"whose LD_PRELOAD is longer than 8 KiB"};
    std::size_t count = 1;
    while (what.environment[count - 1] != nullptr) ++count;
    auto** environment = static_cast<char**>(alloca(count * sizeof(char*)));
    std::memcpy(environment, what.environment, count * sizeof(char*));
    environment[preload - what.environment] = const_cast<char*>(longer.c_str());
    what.exec(what.path, what.arguments, environment);
    return {};
}

}  // namespace

Obstacle launch(const Launch& what) {
    char* const* preload = find_preload(what.environment);
    const std::optional<std::string_view> folder =
        folder_of_library(preload != nullptr ? slice(*preload, preload_prefix.size()) : "");
    if (!folder) return {"that is started without the library"};
    if (os::sys(SYS_access, what.guest, R_OK) < 0) return {"that needs ", what.guest};
    bool is_dynamic = false;
    if (const Obstacle obstacle = examine(what.program, is_dynamic)) return obstacle;
    return is_dynamic ? launch_dynamic(what, preload, *folder) : launch_static(what, *folder);
}

}  // namespace sdp::go
