// The entry point of unit_tests, which gives every test case a deadline.
#define CATCH_CONFIG_RUNNER
#include "test/support/catch.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

#if SDP_CATCH_MAJOR == 3
using Listener = Catch::EventListenerBase;
#else
using Listener = Catch::TestEventListenerBase;
#endif

// Generous, because it only has to catch a hang, even under sanitizers on a busy machine.
// SDP_TEST_DEADLINE overrides it, and 0 turns it off.
unsigned deadline_seconds() {
    constexpr unsigned default_seconds = 300;
    const char* text = std::getenv("SDP_TEST_DEADLINE");
    return text != nullptr ? static_cast<unsigned>(std::strtoul(text, nullptr, 10))
                           : default_seconds;
}

// Composed in advance, since the handler may not allocate.
char overdue_message[512];

void give_up(int /*signal*/) {
    [[maybe_unused]] const auto written =
        ::write(STDERR_FILENO, overdue_message, std::strlen(overdue_message));
    std::abort();
}

class Deadline : public Listener {
public:
    using Listener::Listener;

    void testCaseStarting(const Catch::TestCaseInfo& test) override {
        Listener::testCaseStarting(test);
        std::snprintf(overdue_message, sizeof overdue_message, "\nDeadline passed in: %s\n",
                      test.name.c_str());
        std::signal(SIGALRM, give_up);
        ::alarm(deadline_seconds());
    }

    void testCaseEnded(const Catch::TestCaseStats& stats) override {
        ::alarm(0);
        Listener::testCaseEnded(stats);
    }
};

}  // namespace

CATCH_REGISTER_LISTENER(Deadline)

int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
