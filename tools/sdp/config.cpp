// sdp config: checks, shows and explains the configuration.
#include "config/config.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "config/words.h"
#include "sdp/stats/record_table_layout.h"
#include "tools/common/table.h"
#include "tools/common/text.h"
#include "tools/sdp/commands.h"
#include "tools/sdp/json.h"
#include "tools/sdp/output.h"

namespace sdp::tools {
namespace {

using config::Config;
using config::Rule;
using config::Setting;
using config::setting_table;

constexpr std::array<std::string_view, 3> family_meanings{
    "It stays on TCP.", "It offloads once it is busy, if the other end runs the library too.",
    "It offloads at once, and logs an error if it cannot."};

struct ConfigOptions {
    std::string file, program, role, address;
    bool json = false;
};

// The library has no cheap way to notice a misspelt variable.
void warn_of_unknown_variables() {
    std::vector<std::string_view> known{"LIBSDP_CONFIG_FILE", record_table_socket_variable};
    for (const Setting& setting : setting_table) known.push_back(setting.variable);
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view name{*entry, std::strcspn(*entry, "=")};
        if (!name.starts_with("LIBSDP_") || std::ranges::count(known, name) != 0) continue;
        const auto same = config::find_word(name, known);
        const std::string_view nearest = same ? known[*same] : config::nearest_word(name, known);
        complain(fmt::format("warning: {} is not a setting{}", name,
                             nearest.empty() ? "" : fmt::format("; did you mean {}?", nearest)));
    }
}

std::string source_of(const Config& config) {
    if (!config.forced_by().empty()) {
        return fmt::format("{} is set: no file is read, and all is as 'use sdp'",
                           config.forced_by());
    }
    return config.path().empty() ? "no configuration file" : printable(config.path());
}

std::string rule_text(const Rule& rule) {
    std::string text =
        fmt::format("use {} {} {} {}", config::family_names[static_cast<std::size_t>(rule.family)],
                    config::role_names[static_cast<std::size_t>(rule.role)], rule.program,
                    rule.endpoints.show());
    config::Values values;
    values.connection = rule.settings;
    for (const Setting& setting : setting_table) {
        if (!rule.chosen[config::index_of(setting)]) continue;
        text += fmt::format(" {}={}", setting.name, setting.show(values));
    }
    return text;
}

config::Values values_under(const Config& config, const Rule* rule) {
    config::Values values = config.values();
    if (rule != nullptr) values.connection = rule->settings;
    return values;
}

Json settings_json(const Config& config, const Rule* rule) {
    const config::Values values = values_under(config, rule);
    Json list = Json::array();
    for (const Setting& setting : setting_table) {
        Json& json = list.emplace_back();
        json["name"] = setting.name;
        json["value"] = setting.show(values);
        json["origin"] = config.origin(setting, rule);
        json["default"] = setting.show({});
        json["variable"] = setting.variable;
        json["accepts"] = setting.accepts;
        json["per_rule"] = setting.per_rule();
        json["help"] = setting.help;
    }
    return list;
}

Json rule_json(const Rule& rule) { return {{"line", rule.line}, {"text", rule_text(rule)}}; }

// The first rule that matches everything hides all later ones for its role.
void warn_of_hidden_rules(const Config& config) {
    std::array<int, 2> catch_all_line{};
    for (const Rule& rule : config.rules()) {
        int& line = catch_all_line[static_cast<std::size_t>(rule.role)];
        if (line != 0) {
            complain(fmt::format("warning: {}:{}: line {} matches first, so this rule never does",
                                 config.path(), rule.line, line));
        } else if (rule.program == "*" && rule.endpoints.matches_all()) {
            line = rule.line;
        }
    }
}

void check(const Config& config, const ConfigOptions&) {
    warn_of_hidden_rules(config);
    const std::size_t rules = config.rules().size();
    fmt::print("{}: no errors, {} rule{}\n", source_of(config), rules, rules == 1 ? "" : "s");
}

void show(const Config& config, const ConfigOptions& options) {
    if (options.json) {
        Json json;
        json["file"] = config.path().empty() ? Json() : Json(config.path());
        json["settings"] = settings_json(config, nullptr);
        json["rules"] = Json::array();
        for (const Rule& rule : config.rules()) json["rules"].push_back(rule_json(rule));
        return fmt::print("{}", json_text(json));
    }
    fmt::print("# {}\n", source_of(config));
    for (const Setting& setting : setting_table) {
        const std::string line =
            fmt::format("set {} {}", setting.name, printable(setting.show(config.values())));
        fmt::print("\n{:36} # {}\n", line, printable(config.origin(setting)));
        const std::string help = fmt::format("{} Takes {}.", setting.help, setting.accepts);
        fmt::print("    {}\n", wrapped(help, 4));
    }
    if (!config.rules().empty()) fmt::print("\n");
    for (const Rule& rule : config.rules()) {
        fmt::print("{:36} # line {}\n", printable(rule_text(rule)), rule.line);
    }
}

sockaddr_in6 address_to_explain(const std::string& text) {
    config::EndpointPattern pattern;
    // In a rule, * and 0.0.0.0 stand for many addresses; here they are a listener's own.
    const bool valid = text.find_first_of("/-") == std::string::npos && !text.ends_with('*') &&
                       pattern.parse(text).empty();
    if (!valid) {
        throw std::runtime_error{config::complaint(
            "the address", "numeric and have one port, such as 127.0.0.1:6379 or [::1]:80", text)};
    }
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_port = htons(pattern.first_port);
    std::memcpy(&address.sin6_addr, pattern.address.data(), pattern.address.size());
    return address;
}

void explain(const Config& config, const ConfigOptions& options) {
    const auto role = config::find_word(options.role, config::role_names);
    if (!role) {
        throw std::runtime_error{
            config::complaint("the role", "server or client", options.role, config::role_names)};
    }
    const sockaddr_in6 address = address_to_explain(options.address);
    const std::string program = options.program.substr(options.program.rfind('/') + 1);
    const config::Decision decision = config.decide(static_cast<config::Role>(*role % 2), program,
                                                    reinterpret_cast<const sockaddr*>(&address));
    const auto found = std::ranges::find(config.rules(), decision.rule_line, &Rule::line);
    const Rule* rule = found == config.rules().end() ? nullptr : &*found;
    const auto family = static_cast<std::size_t>(decision.family);

    if (options.json) {
        Json json;
        json["family"] = config::family_names[family];
        json["rule"] = rule != nullptr ? rule_json(*rule) : Json();
        json["settings"] = settings_json(config, rule);
        return fmt::print("{}", json_text(json));
    }
    if (rule != nullptr) {
        fmt::print("{}:{} matches: {}\n", source_of(config), rule->line,
                   printable(rule_text(*rule)));
    } else {
        fmt::print("No rule matches ({}).\n", source_of(config));
    }
    fmt::print("{}\n", family_meanings[family]);
    if (decision.family == config::Family::tcp) return;
    Table table{{{"SETTING"}, {"VALUE"}, {"ORIGIN"}}};
    const config::Values values = values_under(config, rule);
    for (const Setting& setting : setting_table) {
        if (!setting.per_rule()) continue;
        table.add_row(
            {std::string{setting.name}, setting.show(values), config.origin(setting, rule)});
    }
    fmt::print("\n{}", table.text());
}

int with_config(const ConfigOptions& options, void (*action)(const Config&, const ConfigOptions&)) {
    const Config config =
        options.file.empty() ? Config::load() : Config::load_file(options.file.c_str());
    warn_of_unknown_variables();
    for (const std::string& error : config.errors()) complain(error);
    if (config.failed()) return EXIT_FAILURE;
    action(config, options);
    return EXIT_SUCCESS;
}

}  // namespace

void add_config(Command& sdp) {
    const auto options = std::make_shared<ConfigOptions>();
    const std::string file_help = "Read this file, not the one that the library would";
    Command command = sdp.subcommand("config", "Check, show or explain the configuration");
    command.option("-c,--config", "FILE", options->file, file_help)
        .flag("--json", options->json, "Print JSON")
        .footer("Without a subcommand, it shows.")
        .action([options] { return with_config(*options, show); });
    command.subcommand("show", "Print each setting's value, origin and help, and the rules")
        .option("FILE,-c,--config", "FILE", options->file, file_help)
        .flag("--json", options->json, "Print JSON")
        .action([options] { return with_config(*options, show); });
    command.subcommand("check", "Report a file's errors; the status is 1 if it has any")
        .option("FILE,-c,--config", "FILE", options->file, file_help)
        .action([options] { return with_config(*options, check); });
    command.subcommand("explain", "Tell which rule and settings a connection would get")
        .option("PROGRAM", "", options->program, "The program's name")
        .option("ROLE", "", options->role, "server or client")
        .option("ADDRESS", "", options->address,
                "A server's own ADDRESS:PORT, or a client's target")
        .option("-c,--config", "FILE", options->file, file_help)
        .flag("--json", options->json, "Print JSON")
        .required("PROGRAM")
        .required("ROLE")
        .required("ADDRESS")
        .action([options] { return with_config(*options, explain); });
}

}  // namespace sdp::tools
