// Runs one scenario by name, or lists them all.
#include "test/socket/scenario.h"

namespace {

const Scenario* first = nullptr;
int word_count = 0;
char** words = nullptr;

}  // namespace

Scenario::Scenario(const char* scenario_name, const char* scenario_tags, void (*body)()) noexcept
    : name{scenario_name}, tags{scenario_tags}, run{body}, next{first} {
    first = this;
}

long argument(int index, long otherwise) {
    return index + 2 < word_count ? std::strtol(words[index + 2], nullptr, 0) : otherwise;
}

int main(int argc, char** argv) {
    word_count = argc;
    words = argv;
    const bool listing = argc == 2 && std::strcmp(argv[1], "--list") == 0;
    for (const Scenario* scenario = first; scenario != nullptr; scenario = scenario->next) {
        if (listing) note("%s %s", scenario->name, scenario->tags);
        if (argc >= 2 && std::strcmp(argv[1], scenario->name) == 0) {
            // The caller may have ignored it, which survives exec.
            handle(SIGPIPE, SIG_DFL);
            scenario->run();
            return 0;
        }
    }
    if (!listing) std::fprintf(stderr, "usage: %s --list | SCENARIO [NUMBER...]\n", argv[0]);
    return listing ? 0 : 2;
}
