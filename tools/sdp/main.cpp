// The sdp program.
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "tools/sdp/commands.h"
#include "tools/sdp/output.h"

int main(int argc, char** argv) {
    using namespace sdp::tools;
    try {
        const auto action = parse_command_line(argc, argv, [](Command& sdp) {
            for (const auto add : commands) add(sdp);
        });
        const int status = action();
        flush_output();
        return status;
    } catch (const std::exception& error) {
        complain(error.what());
        return EXIT_FAILURE;
    }
}
