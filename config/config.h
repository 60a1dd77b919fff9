// The configuration in force: the file and the environment together, and what they decide.
#pragma once

#include <sys/socket.h>

#include <bitset>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/parser.h"
#include "config/rule.h"
#include "config/settings.h"

namespace sdp::config {

struct Decision {
    Family family;  // tcp if the configuration failed
    // The file's `set`, then the rule, then the environment; offload_after is 0 for Family::sdp.
    // It lives as long as the Config, unless that is moved.
    const Settings* settings;
    int rule_line;  // 0 if no rule matched
};

// A default-constructed one holds the defaults.
class Config {
public:
    // Looks for the file and applies the environment. Errors are kept, and errno is left alone.
    static Config load();
    // The same, with this file in place of the usual ones.
    static Config load_file(const char* path);
    // Only what `text` says, without the environment. `name` is for error messages.
    static Config from_text(std::string_view text, std::string_view name);

    [[nodiscard]] bool failed() const noexcept { return !errors_.empty(); }
    // The first error, as "file:line: cause".
    [[nodiscard]] std::string error_text() const { return failed() ? errors_.front() : ""; }
    [[nodiscard]] std::span<const std::string> errors() const noexcept { return errors_; }

    // False when the decision cannot depend on the address.
    [[nodiscard]] bool needs_address(Role role, std::string_view program) const noexcept;
    // The address is a server's own, or a client's destination. It may be null if not needed.
    [[nodiscard]] Decision decide(Role role, std::string_view program,
                                  const sockaddr* address) const noexcept;

    [[nodiscard]] const LogSettings& log() const noexcept { return file_.values.log; }
    // With `auto` resolved, which takes a system call. The file need not exist.
    [[nodiscard]] std::string key_file() const;

    // The rest is for explaining the configuration to people.
    [[nodiscard]] const std::string& path() const noexcept { return path_; }  // empty if no file
    // $XDG_CONFIG_HOME or ~/.config; empty if the environment names neither.
    [[nodiscard]] const std::string& user_directory() const noexcept { return user_directory_; }
    // SIMPLE_LIBSDP or ALWAYS_USE_SDP, if one of them stands in for the file.
    [[nodiscard]] std::string_view forced_by() const noexcept { return forced_by_; }
    [[nodiscard]] const Values& values() const noexcept { return file_.values; }
    [[nodiscard]] std::span<const Rule> rules() const noexcept { return file_.rules; }
    // "default", "file:line" or a variable's name, for connections that match `rule`, if any.
    [[nodiscard]] std::string origin(const Setting& setting, const Rule* rule = nullptr) const;

private:
    bool read(const char* path, bool required);
    void parse(std::string_view text);
    void apply_environment();
    void resolve_rules();
    [[nodiscard]] std::string place(int line) const;

    ParsedFile file_;
    std::bitset<setting_count> from_environment_;
    std::vector<std::string> errors_;
    std::string path_;
    std::string user_directory_;
    std::string_view forced_by_;
};

}  // namespace sdp::config
