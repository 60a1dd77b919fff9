// What a unit's filters refuse, of all that the library asks of the kernel.
#pragma once

#include <string>
#include <vector>

#include "tools/sdp/systemd_unit.h"

namespace sdp::tools {

// By RestrictAddressFamilies.
std::vector<std::string> refused_families(const Unit& unit);
// By SystemCallFilter. It asks systemd-analyze for the groups' members, and throws if it cannot.
std::vector<std::string> refused_calls(const Unit& unit);

}  // namespace sdp::tools
