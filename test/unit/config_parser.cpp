// What the configuration file's grammar accepts, and how it explains what it does not.
#include <string>

#include "config/config.h"
#include "config/words.h"
#include "test/support/catch.h"

using namespace sdp::config;
using namespace std::string_literals;

namespace {

Config parsed(std::string_view text) {
    Config config = Config::from_text(text, "test.conf");
    INFO(config.error_text());
    REQUIRE_FALSE(config.failed());
    return config;
}

}  // namespace

TEST_CASE("every way to save or type a file means the same", "[config]") {
    const std::string text = GENERATE(
        "set mode bcopy\nuse sdp server redis* *:6379 srcavail_threshold=64K\n"s,
        "set mode bcopy\r\nuse sdp server redis* *:6379 srcavail_threshold=64K\r\n"s,
        "set mode bcopy\ruse sdp server redis* *:6379 srcavail_threshold=64K\r"s,
        "\ufeffset mode bcopy\nuse sdp server redis* *:6379 srcavail_threshold=65536"s,
        "SET Mode BCopy\nUSE SDP Listen redis* *:6379 SrcAvail-Threshold=64k\n"s,
        "\tset\tmode\tbcopy \n  use  sdp\tserver redis* *:6379 srcavail_threshold = 64 KB \n"s,
        "set mode=bcopy # größer, 速い\nuse sdp server redis* *:6379 srcavail_threshold=64KiB#x\n"s,
        "set\u00a0mode = \"bcopy\"\nuse sdp server 'redis*' *:6379 srcavail_threshold='64K'\n"s,
        "set mode bcopy # Latin-1: \xe9\nuse sdp server redis* *:6379 srcavail_threshold=64K\n"s);
    CAPTURE(text);
    const Config config = parsed(text);
    REQUIRE(config.rules().size() == 1);
    const Rule& rule = config.rules()[0];
    CHECK(rule.line == 2);
    CHECK(rule.family == Family::sdp);
    CHECK(rule.role == Role::server);
    CHECK(rule.program == "redis*");
    CHECK(rule.endpoints.show() == "*:6379");
    CHECK(rule.settings.mode == Mode::bcopy);
    CHECK(rule.settings.srcavail_threshold == 65536U);
}

TEST_CASE("a bad line is reported with its place, its cause and the nearest word", "[config]") {
    const auto [line, expected] = GENERATE(table<std::string, std::string>({
        {"ues both server * *:*", "not 'ues'; did you mean 'use'?"},
        {"use spd server * *:*", "did you mean 'sdp'?"},
        {"use sdp sever * *:*", "did you mean 'server'?"},
        {"use sdp", "the role is missing"},
        {"use sdp server *:80", "a field is missing"},
        {"use sdp server /usr/bin/x *:80", "without its directory"},
        {"use sdp server * 80", "ADDRESS:PORTS"},
        {"use sdp server * localhost:80", "numeric IPv4 or IPv6 address, not 'localhost'"},
        {"use sdp server * 10.0.0.0/33:*", "from 0 to 32, not '33'"},
        {"use sdp server * ::/129:*", "from 0 to 128"},
        {"use sdp server * *:65536", "not '65536'"},
        {"use sdp server * *:90-80", "rising range"},
        {"use sdp server * *:* bcopy", "NAME=VALUE, not 'bcopy'"},
        {"use sdp server * *:* mode=", "mode is missing"},
        {"use sdp server * *:* mode=bcopy extra", "not 'bcopy extra'"},
        {"use sdp server * *:* log_level=3", "use a 'set' line"},
        {"set mdoe bcopy", "did you mean 'mode'?"},
        {"set mode bcpy", "did you mean 'bcopy'?"},
        {"set offload_after -1", "whole number"},
        {"set spin_us 1000001", "from 0 to 1000000"},
        {"set srcavail_threshold 1.5M", "a size"},
        {"set srcavail_threshold 99999999999999999999G", "up to 1024G"},
        {"set key_file libsdp.key", "absolute path"},
        {"mode=bcopy", "'set mode VALUE'"},
        {"log min-levl 3", "did you mean 'min-level'?"},
        {"log destination file", "file PATH"},
        {"set mode \x1b[2J", "'\\x1b[2J'"},
    }));
    const Config config = Config::from_text("use sdp client * *:*\n\n" + line, "test.conf");
    CAPTURE(line, config.error_text());
    CHECK(config.error_text().starts_with("test.conf:3: "));
    CHECK(config.error_text().find(expected) != std::string::npos);
    CHECK(config.rules().empty());
    CHECK(config.decide(Role::client, "any", nullptr).family == Family::tcp);
}

TEST_CASE("UTF-16 is named as the cause", "[config]") {
    const std::string text = GENERATE("\xff\xfes\0e\0t\0"s, "\xfe\xff\0s\0e\0t"s, "s\0e\0t\0"s);
    CHECK(Config::from_text(text, "f").error_text().find("UTF-16") != std::string::npos);
}

TEST_CASE("all errors are kept, up to a limit", "[config]") {
    std::string text;
    for (std::size_t count = 1; count <= 2 * max_errors; ++count) {
        text += "nonsense\n";
        CHECK(Config::from_text(text, "f").errors().size() == std::min(count, max_errors));
    }
}

TEST_CASE("OFED's log options come in any order", "[config]") {
    const Config config = parsed(GENERATE("log min-level 7 destination file x.log",
                                          "log destination file x.log min-level 7",
                                          "set log_level 7\nset log_destination file x.log"));
    CHECK(config.log().min_level == 7);
    CHECK(config.log().destination == LogDestination::file);
    CHECK(config.log().path == "x.log");
}

TEST_CASE("each setting reads back the default that it shows", "[config]") {
    for (const Setting& setting : setting_table) {
        CAPTURE(setting.name);
        Values values;
        CHECK(assign(setting, setting.show({}), values).empty());
        CHECK(values.connection == Settings{});
        CHECK(same_word(setting.variable, "LIBSDP_" + std::string{setting.name}));
        CHECK(find_setting(setting.name) == &setting);
    }
}

TEST_CASE("a size is shown exactly", "[config]") {
    const auto [bytes, text] = GENERATE(table<std::size_t, std::string>(
        {{0, "0"}, {1025, "1025"}, {1536 << 10, "1536K"}, {1 << 20, "1M"}, {1UL << 40, "1024G"}}));
    CHECK(show_size(bytes) == text);
    CHECK(parse_size(text) == bytes);
}
