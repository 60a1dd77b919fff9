// sdp systemd: prints the drop-in under which a service offloads.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <sstream>

#include "config/words.h"
#include "tools/common/library.h"
#include "tools/common/text.h"
#include "tools/sdp/commands.h"
#include "tools/sdp/executable.h"
#include "tools/sdp/systemd_filters.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

// Where the service sees a library that its sandbox would hide.
constexpr const char* bound_library = "/run/libsdp.so";

struct SystemdOptions {
    std::string unit;
    bool same_user = false;
};

class DropIn {
public:
    void comment(const std::string& words) {
        std::istringstream lines{wrapped(printable(words), 0, 96)};
        for (std::string line; std::getline(lines, line);) text_ += "# " + line + '\n';
    }
    void line(const std::string& setting) { text_ += printable(setting) + '\n'; }
    // Without a setting, it is a remark.
    void add(const std::string& why, const std::string& setting = "") {
        text_ += '\n';
        comment(why);
        if (!setting.empty()) line(setting);
    }
    [[nodiscard]] const std::string& text() const { return text_; }

private:
    std::string text_;
};

// How many parts the longest of `entries` has that holds `file`, or 0. They are as in ExecPaths.
std::ptrdiff_t deepest_holder(const std::vector<std::string>& entries, const fs::path& file) {
    std::ptrdiff_t deepest = 0;
    for (std::string entry : entries) {
        entry.erase(0, entry.find_first_not_of("-+"));
        std::error_code ignored;
        fs::path folder = fs::weakly_canonical(entry.substr(0, entry.find(':')), ignored);
        if (!folder.has_filename()) folder = folder.parent_path();
        if (std::ranges::mismatch(folder, file).in1 == folder.end())
            deepest = std::max(deepest, std::distance(folder.begin(), folder.end()));
    }
    return deepest;
}

template <class Test>
bool any_on_the_way_to(fs::path file, Test test) {
    for (struct stat status{};; file = file.parent_path()) {
        if (::stat(file.c_str(), &status) == 0 && test(status)) return true;
        if (!file.has_relative_path()) return false;
    }
}

// What keeps the service from opening the library where it is.
std::optional<std::string> what_hides(const Unit& unit, const fs::path& library) {
    for (const char* key : {"RootDirectory", "RootImage"}) {
        if (!unit.value(key).empty()) return key;
    }
    for (const char* key :
         {"InaccessiblePaths", "InaccessibleDirectories", "TemporaryFileSystem"}) {
        if (deepest_holder(unit.words(key), library) > 0) return key;
    }
    if (unit.is_on("ProtectHome") && unit.value("ProtectHome") != "read-only" &&
        deepest_holder({"/home", "/root", "/run/user"}, library) > 0) {
        return "ProtectHome";
    }
    for (const char* key : {"PrivateTmp", "DynamicUser"}) {
        if (unit.is_on(key) && deepest_holder({"/tmp", "/var/tmp"}, library) > 0) return key;
    }
    const auto is_closed = [](const struct stat& status) {
        return (status.st_mode & S_IXOTH) == 0;
    };
    if (any_on_the_way_to(library.parent_path(), is_closed)) return "A folder's mode";
    return std::nullopt;
}

void make_loadable(DropIn& drop_in, const Unit& unit, const fs::path& library,
                   const std::optional<std::string>& hider) {
    // NoExecPaths does not reach a mount of the unit's own.
    if (hider) {
        return drop_in.add(
            *hider + " hides the library from the service. This shows it that one file.",
            fmt::format("BindReadOnlyPaths={}:{}", library.string(), bound_library));
    }
    const std::ptrdiff_t forbidden = deepest_holder(unit.words("NoExecPaths"), library);
    if (forbidden > 0 && forbidden >= deepest_holder(unit.words("ExecPaths"), library)) {
        drop_in.add("NoExecPaths forbids loading the library. This allows that one file.",
                    "ExecPaths=" + library.string());
    }
}

// The unit's own preloads stay, ahead of ours, as in sdp run.
std::string preload_setting(const Unit& unit, const fs::path& library) {
    constexpr std::string_view variable = "LD_PRELOAD=";
    std::string others;
    for (const std::string& word : unit.words("Environment")) {
        if (word.starts_with(variable)) others = word.substr(variable.size());
    }
    std::ranges::replace(others, ' ', ':');
    std::string list;
    std::istringstream entries{others};
    for (std::string entry; std::getline(entries, entry, ':');) {
        if (!entry.empty() && fs::path{entry}.filename() != library.filename()) list += entry + ':';
    }
    return fmt::format("Environment={}{}{}", variable, list, library.string());
}

void open_filters(DropIn& drop_in, const Unit& unit) {
    for (const std::string& family : refused_families(unit)) {
        drop_in.add(family == "AF_UNIX"
                        ? "The two ends meet at a Unix socket. The service can then also reach "
                          "this host's other Unix sockets, as far as their permissions allow."
                        : "The library asks the kernel who owns a connection's other end. The "
                          "service can then also list this host's sockets, addresses and routes; "
                          "changing them still takes CAP_NET_ADMIN.",
                    "RestrictAddressFamilies=" + family);
    }
    if (const auto calls = refused_calls(unit); !calls.empty()) {
        drop_in.add(
            "The library makes these system calls, which the unit's filter refuses, perhaps by "
            "killing the service. The service's own code can then make them too.",
            fmt::format("SystemCallFilter={}", fmt::join(calls, " ")));
    }
}

void show_users(DropIn& drop_in, const Unit& unit, bool same_user) {
    const std::string kind = unit.value("PrivateUsers");
    if (!unit.is_on("PrivateUsers") || kind == "identity" || kind == "full") return;
    if (same_user) {
        return drop_in.add(
            "PrivateUsers stays. Clients offload only if they run as root or as the service's "
            "user.");
    }
    drop_in.add(
        "Under PrivateUsers all other users look alike, so the library could not tell a client "
        "from an impostor. Without it the service sees the host's users, and any capabilities that "
        "the unit leaves it count on the host. If every client runs as root or as the service's "
        "user, leave this out, as --same-user does.",
        "PrivateUsers=no");
}

bool file_sets_preload(const fs::path& file) try {
    std::istringstream lines{read_unit_file(file)};
    for (std::string line; std::getline(lines, line);) {
        if (config::trim(line).starts_with("LD_PRELOAD=")) return true;
    }
    return false;
} catch (const std::system_error&) {
    // It is often optional, or holds secrets.
    return false;
}

void remark_on_program(DropIn& drop_in, const Unit& unit) {
    const std::vector<std::string> words = unit_words(unit.value("ExecStart"));
    if (words.empty() || unit.is_on("RootDirectory") || unit.is_on("RootImage")) return;
    std::string program = words.front();
    program.erase(0, program.find_first_not_of("@-:+!"));
    const Executable found = inspect_executable(program);
    if (!found.go_program.empty()) {
        drop_in.add(fmt::format(
            "Note: {} {}is a Go program, which a preload alone does not reach. In ExecStart, put "
            "'{} run --go yes' before it.",
            program, found.run_by, (program_directory() / "sdp").string()));
    } else if (!found.obstacle.empty()) {
        drop_in.add(fmt::format("Note: {} {}{}, so its connections stay on TCP.", program,
                                found.run_by, found.obstacle));
    }
}

// What no drop-in should decide.
void add_remarks(DropIn& drop_in, const Unit& unit, const fs::path& library, const fs::path& seen) {
    remark_on_program(drop_in, unit);
    for (const std::string& entry : unit.values("EnvironmentFile")) {
        const std::string file = entry.substr(entry.starts_with('-') ? 1 : 0);
        if (!file_sets_preload(file)) continue;
        drop_in.add(fmt::format("Note: {} sets LD_PRELOAD, and overrides this file. Add {} there.",
                                file, seen.string()));
    }
    if (std::ranges::count(unit.words("UnsetEnvironment"), "LD_PRELOAD") > 0)
        drop_in.add("Note: UnsetEnvironment removes LD_PRELOAD. Take it out of that list.");
    if (unit.is_on("PrivateNetwork") || unit.is_on("NetworkNamespacePath")) {
        drop_in.add(
            "Note: the service has a network namespace of its own. Ends outside it need the "
            "setting meeting_dir, and under ProtectSystem that directory needs ReadWritePaths.");
    }
    const auto is_open = [](const struct stat& status) {
        return status.st_uid != 0 ||
               ((status.st_mode & S_IWOTH) != 0 && (status.st_mode & S_ISVTX) == 0);
    };
    if (any_on_the_way_to(library, is_open)) {
        drop_in.add(fmt::format(
            "Note: a user other than root can replace {}, and so run code as the service. Install "
            "libsdp where only root can write.",
            library.string()));
    }
}

int print_drop_in(const SystemdOptions& options) {
    const Unit unit{options.unit};
    const fs::path library = fs::canonical(find_library());
    if (library.string().find_first_of(" \t:;$%\"'\\") != std::string::npos ||
        printable(library.string()) != library.string()) {
        throw std::runtime_error{fmt::format(
            "a service cannot preload {}, because of a space or a sign in its path; move it",
            library.string())};
    }
    DropIn drop_in;
    drop_in.line(fmt::format("{}{}. Save this as", drop_in_mark, unit.name()));
    drop_in.line(fmt::format("#   /etc/systemd/system/{}.d/zz-libsdp.conf", unit.name()));
    drop_in.comment("then run 'systemctl daemon-reload', and restart the service.");
    drop_in.line("[Service]");
    const std::optional<std::string> hider = what_hides(unit, library);
    const fs::path seen = hider ? bound_library : library;
    drop_in.line(preload_setting(unit, seen));
    make_loadable(drop_in, unit, library, hider);
    open_filters(drop_in, unit);
    show_users(drop_in, unit, options.same_user);
    add_remarks(drop_in, unit, library, seen);
    fmt::print("{}", drop_in.text());
    return EXIT_SUCCESS;
}

}  // namespace

void add_systemd(Command& sdp) {
    const auto options = std::make_shared<SystemdOptions>();
    sdp.subcommand("systemd", "Print the drop-in under which a systemd service offloads")
        .option("UNIT", "NAME", options->unit, "The service's name, or its file's path")
        .required("UNIT")
        .flag("--same-user", options->same_user,
              "Every client runs as root or as the service's user")
        .action([options] { return print_drop_in(*options); });
}

}  // namespace sdp::tools
