// Declares a command's options. It keeps CLI11, which is slow to compile, in one source file.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace sdp::tools {

struct CommandLine {
    std::span<char*> words;
    std::function<int()> chosen;
};

// A handle: copies refer to the same command. Names are CLI11's: "-p,--port", or "FILE" for a
// positional argument. The variables must live until the action has run, so keep them in a
// shared_ptr that the action holds.
class Command {
public:
    Command(CLI::App& app, CommandLine& line) : app_{&app}, line_{&line} {}

    Command subcommand(const std::string& name, const std::string& help);

    Command& flag(const std::string& names, bool& value, const std::string& help);
    // `kind` stands for the value in the help, as in "--port PORT".
    Command& option(const std::string& names, const std::string& kind, std::string& value,
                    const std::string& help);
    Command& option(const std::string& names, const std::string& kind, int& value, int least,
                    int most, const std::string& help);
    Command& option(const std::string& names, const std::string& kind, double& value, double least,
                    double most, const std::string& help);
    // These two may be repeated.
    Command& option(const std::string& names, const std::string& kind,
                    std::vector<std::string>& values, const std::string& help);
    Command& option(const std::string& names, const std::string& kind, std::vector<int>& values,
                    int least, int most, const std::string& help);

    Command& required(const std::string& name);
    Command& exclusive(const std::string& name, const std::string& other);
    // From the first word that is not an option, all words go to `words` untouched.
    Command& rest(const std::string& name, std::vector<std::string>& words,
                  const std::string& help);
    Command& footer(const std::string& text);

    // What runs if this is the innermost command named. It returns the exit status; if it throws,
    // the message is printed and the status is 1.
    void action(std::function<int()> body);

    // For what the above does not cover.
    [[nodiscard]] CLI::App& app() const noexcept { return *app_; }

private:
    CLI::App* app_;
    CommandLine* line_;
};

// Reads the command line, with the subcommands that `declare` adds, and returns the action to run.
std::function<int()> parse_command_line(int argc, char** argv, void (*declare)(Command& sdp));

}  // namespace sdp::tools
