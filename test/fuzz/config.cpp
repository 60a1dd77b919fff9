// Any text gives rules that read back as they are shown, or errors that are safe to print.
#include "config/config.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace {

void require(bool holds) {
    if (!holds) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace sdp::config;
    const Config config = Config::from_text({reinterpret_cast<const char*>(data), size}, "fuzz");
    for (const std::string& error : config.errors()) {
        require(std::ranges::all_of(error, [](char c) { return c >= ' ' && c <= '~'; }));
    }
    for (const Rule& rule : config.rules()) {
        EndpointPattern again;
        require(again.parse(rule.endpoints.show()).empty());
        require(again.show() == rule.endpoints.show());
        require(again.matches({rule.endpoints.address, rule.endpoints.last_port}));
    }
    const Decision decision = config.decide(Role::server, "redis-server", nullptr);
    require(!config.failed() || decision.family == Family::tcp);
    for (const Setting& setting : setting_table) {
        Values values;
        require(assign(setting, setting.show(config.values()), values).empty() ||
                !setting.per_rule());
    }
    return 0;
}
