// Declares a command's options. It keeps CLI11, which is slow to compile, in one source file.
#include "tools/sdp/options.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "config/words.h"
#include "tools/common/text.h"

namespace sdp::tools {
namespace {

constexpr int usage_status = 2;

template <class Number>
CLI::Validator within(Number least, Number most) {
    const auto check = [least, most](const std::string& text) {
        Number value{};
        if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) {
            return std::string{};
        }
        return config::complaint("the value", fmt::format("a number from {} to {}", least, most),
                                 text);
    };
    return {check, ""};
}

const CLI::App& innermost(const CLI::App& app) {
    const auto chosen = app.get_subcommands();
    return chosen.empty() ? app : innermost(*chosen.front());
}

std::string full_name(const CLI::App& app) {
    const CLI::App* parent = app.get_parent();
    return parent == nullptr ? app.get_name() : full_name(*parent) + ' ' + app.get_name();
}

// CLI11 names the word that it did not expect, but suggests nothing.
std::string unexpected(const CLI::App& app, const std::string& word) {
    std::vector<std::string> known;
    for (const CLI::App* command : app.get_subcommands({})) known.push_back(command->get_name());
    for (const CLI::Option* option : app.get_options()) {
        for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
    const std::vector<std::string_view> views{known.begin(), known.end()};
    const std::string_view nearest = config::nearest_word(word.substr(0, word.find('=')), views);
    return fmt::format("did not expect {}{}", config::quoted(word),
                       nearest.empty() ? "" : fmt::format("; did you mean '{}'?", nearest));
}

std::string describe_failure(const CLI::App* root, const CLI::Error& error) {
    const CLI::App& app = innermost(*root);
    std::vector<std::string> extra = root->remaining(true);
    std::erase(extra, "--");
    const std::string cause = extra.empty() ? error.what() : unexpected(app, extra.front());
    return fmt::format("{0}: {1}\nSee '{0} --help'.\n", full_name(app), printable(cause));
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& help) {
    CLI::App* inner = app_->add_subcommand(name, help);
    inner->set_version_flag("--version", "sdp " SDP_VERSION);
    return {*inner, *line_};
}

Command& Command::flag(const std::string& names, bool& value, const std::string& help) {
    app_->add_flag(names, value, help);
    return *this;
}

Command& Command::option(const std::string& names, const std::string& kind, std::string& value,
                         const std::string& help) {
    // An empty value usually comes from an unset shell variable, and must not pass for the default.
    const auto filled = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
    CLI::Option* option = app_->add_option(names, value, help)->type_name(kind)->check(filled);
    if (option->nonpositional() && !option->get_positional()) option->take_last();
    return *this;
}

Command& Command::option(const std::string& names, const std::string& kind, int& value, int least,
                         int most, const std::string& help) {
    app_->add_option(names, value, help)->type_name(kind)->check(within(least, most));
    return *this;
}

Command& Command::option(const std::string& names, const std::string& kind, double& value,
                         double least, double most, const std::string& help) {
    app_->add_option(names, value, help)->type_name(kind)->check(within(least, most));
    return *this;
}

Command& Command::option(const std::string& names, const std::string& kind,
                         std::vector<std::string>& values, const std::string& help) {
    app_->add_option(names, values, help)->type_name(kind)->allow_extra_args(false);
    return *this;
}

Command& Command::option(const std::string& names, const std::string& kind,
                         std::vector<int>& values, int least, int most, const std::string& help) {
    CLI::Option* option = app_->add_option(names, values, help);
    option->type_name(kind)->allow_extra_args(false)->delimiter(',')->check(within(least, most));
    return *this;
}

Command& Command::required(const std::string& name) {
    app_->get_option(name)->required();
    return *this;
}

Command& Command::exclusive(const std::string& name, const std::string& other) {
    app_->get_option(name)->excludes(other);
    return *this;
}

Command& Command::rest(const std::string& name, std::vector<std::string>& words,
                       const std::string& help) {
    // CLI11 would split a word such as [a,b] into a list, so it only counts them.
    const auto take = [app = app_, all = line_->words, name, &words](const CLI::results_t&) {
        const auto count = std::ranges::count(app->parse_order(), app->get_option(name));
        words.assign(all.end() - count, all.end());
        return true;
    };
    CLI::Option* option = app_->positionals_at_end()->add_option(name, take, help);
    option->expected(1, -1)->allow_extra_args()->required();
    return *this;
}

Command& Command::footer(const std::string& text) {
    app_->footer(text);
    return *this;
}

void Command::action(std::function<int()> body) {
    // CLI11 calls an inner command's callback before the outer one's.
    app_->callback([line = line_, body = std::move(body)] {
        if (!line->chosen) line->chosen = body;
    });
}

std::function<int()> parse_command_line(int argc, char** argv, void (*declare)(Command& sdp)) {
    CLI::App app{"Runs programs over the Sockets Direct Protocol, and shows how that goes.", "sdp"};
    app.set_version_flag("--version", "sdp " SDP_VERSION);
    app.require_subcommand(0, 1)->failure_message(describe_failure);
    app.get_formatter()->column_width(32);
    CommandLine line{{argv, argv + argc}, {}};
    Command sdp{app, line};
    declare(sdp);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return [status = app.exit(error) == 0 ? 0 : usage_status] { return status; };
    }
    if (line.chosen) return line.chosen;
    fmt::print(stderr, "{}", app.help());
    return [] { return usage_status; };
}

}  // namespace sdp::tools
