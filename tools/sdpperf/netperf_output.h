// Results in netperf's units and forms.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/sdpperf/result.h"

namespace sdp::perf {

struct Unit {
    char letter;
    std::string_view name;
    double bytes;  // 0 to count messages
};

// For -f. It throws for anything else.
Unit parse_unit(std::string_view text);
Unit usual_unit(const Spec& spec);
double rate_in(const Unit& unit, const Spec& spec, double bytes_per_second);

// What the whole host of one end spent, where the run asked for that.
struct HostCost {
    double percent;         // of all its processors
    double service_demand;  // microseconds of one processor, for each KiB or transaction
};
std::optional<HostCost> host_cost(const Result& result, Role role);
std::string_view service_demand_unit(const Spec& spec);

// The columns that -o names, as places in a table. It throws for a name that is not there.
using Selection = std::vector<std::size_t>;
Selection parse_selection(std::string_view text, const Spec& spec);
std::string selector_names();
std::string selection_heading(const Selection& selection);
std::string selection_values(const Selection& selection, const Result& result, const Unit& unit);

std::string interim_line(const Interim& interim, const Spec& spec, const Unit& unit, bool as_csv);

}  // namespace sdp::perf
