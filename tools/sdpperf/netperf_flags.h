// netperf's command line, in which a letter's meaning depends on its side of "--".
#pragma once

#include <string>
#include <vector>

namespace sdp::perf {

// Gives the words without "--", with each letter on its own and meaning what --help says. Throws
// for a flag of netperf's that is not supported, or is on the wrong side.
std::vector<std::string> from_netperf(const std::vector<std::string>& words);

}  // namespace sdp::perf
