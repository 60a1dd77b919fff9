// The configuration in force: the file and the environment together, and what they decide.
#include "config/config.h"

#include <cstdlib>
#include <type_traits>

#include "config/file.h"

namespace sdp::config {
namespace {

static_assert(std::is_trivially_copyable_v<Settings>);

// Null if it is unset or empty, and always in a setuid program.
const char* variable(const char* name) {
    const char* value = secure_getenv(name);
    return value != nullptr && *value != '\0' ? value : nullptr;
}

std::string find_user_directory() {
    // The XDG specification says to ignore a relative path.
    const char* chosen = variable("XDG_CONFIG_HOME");
    if (chosen != nullptr && *chosen == '/') return chosen;
    const char* home = variable("HOME");
    return home != nullptr && *home == '/' ? std::string{home} + "/.config" : "";
}

// As in OFED, any value counts, even 0.
std::string_view find_forcing_variable() {
    for (const char* name : {"SIMPLE_LIBSDP", "ALWAYS_USE_SDP"}) {
        if (secure_getenv(name) != nullptr) return name;
    }
    return {};
}

}  // namespace

Config Config::load() {
    Config config;
    config.user_directory_ = find_user_directory();
    config.forced_by_ = find_forcing_variable();
    if (config.forced_by_.empty()) {
        if (const char* path = variable("LIBSDP_CONFIG_FILE")) return load_file(path);
        const bool found = !config.user_directory_.empty() &&
                           config.read((config.user_directory_ + "/libsdp.conf").c_str(), false);
        if (!found) config.read("/etc/libsdp.conf", false);
    }
    config.apply_environment();
    config.resolve_rules();
    return config;
}

Config Config::load_file(const char* path) {
    Config config;
    config.user_directory_ = find_user_directory();
    config.read(path, true);
    config.apply_environment();
    config.resolve_rules();
    return config;
}

Config Config::from_text(std::string_view text, std::string_view name) {
    Config config;
    config.path_ = name;
    config.parse(text);
    config.resolve_rules();
    return config;
}

bool Config::read(const char* path, bool required) {
    const FileContents contents = read_file(path);
    if (contents.absent && !required) return false;
    path_ = path;
    if (contents.problem != nullptr) {
        errors_.push_back(path_ + ": " + contents.problem);
    } else {
        parse(contents.text);
    }
    return true;
}

// Half a file could mean the opposite of the whole, so one with an error counts for nothing.
void Config::parse(std::string_view text) {
    ParsedFile file = parse_file(text);
    for (const LineError& error : file.errors) {
        errors_.push_back(place(error.line) + ": " + error.cause);
    }
    if (file.errors.empty()) file_ = std::move(file);
}

void Config::apply_environment() {
    for (const Setting& setting : setting_table) {
        const char* text = variable(setting.variable.data());
        if (text == nullptr) continue;
        const std::string problem = assign(setting, text, file_.values);
        if (problem.empty()) {
            from_environment_[index_of(setting)] = true;
        } else {
            errors_.push_back(std::string{setting.variable} + ": " + problem);
        }
    }
}

void Config::resolve_rules() {
    if (!forced_by_.empty()) file_.values.connection.offload_after = 0;
    for (Rule& rule : file_.rules) {
        for (const Setting& setting : setting_table) {
            const std::size_t index = index_of(setting);
            if (setting.per_rule() && (!rule.chosen[index] || from_environment_[index])) {
                setting.copy(file_.values.connection, rule.settings);
            }
        }
        if (rule.family == Family::sdp) rule.settings.offload_after = 0;
    }
}

bool Config::needs_address(Role role, std::string_view program) const noexcept {
    if (failed()) return false;
    for (const Rule& rule : file_.rules) {
        if (rule.covers(role, program)) return !rule.endpoints.matches_all();
    }
    return false;
}

Decision Config::decide(Role role, std::string_view program,
                        const sockaddr* address) const noexcept {
    const Settings* const general = &file_.values.connection;
    if (failed()) return {Family::tcp, general, 0};
    const auto endpoint = Endpoint::from(address);
    for (const Rule& rule : file_.rules) {
        const bool here =
            endpoint ? rule.endpoints.matches(*endpoint) : rule.endpoints.matches_all();
        if (here && rule.covers(role, program)) return {rule.family, &rule.settings, rule.line};
    }
    return {forced_by_.empty() ? Family::both : Family::sdp, general, 0};
}

std::string Config::key_file() const {
    if (!file_.values.key_file.empty()) return file_.values.key_file;
    std::string own = user_directory_ + "/libsdp.key";
    if (!user_directory_.empty() && file_exists(own.c_str())) return own;
    return "/etc/libsdp.key";
}

std::string Config::origin(const Setting& setting, const Rule* rule) const {
    const std::size_t index = index_of(setting);
    if (setting.name == "offload_after") {
        if (!forced_by_.empty()) return std::string{forced_by_};
        if (rule != nullptr && rule->family == Family::sdp) return place(rule->line);
    }
    if (from_environment_[index]) return std::string{setting.variable};
    if (rule != nullptr && rule->chosen[index]) return place(rule->line);
    return file_.set_on_line[index] != 0 ? place(file_.set_on_line[index]) : "default";
}

std::string Config::place(int line) const {
    return line == 0 ? path_ : path_ + ':' + std::to_string(line);
}

}  // namespace sdp::config
