// The checks that `sdp doctor` makes.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"

namespace sdp::tools {

enum class Verdict {
    ok,
    note,     // matters only for what was not asked about
    warning,  // connections offload, but not as well as they could
    failure
};

struct Finding {
    std::string subject;
    Verdict verdict;
    std::string text;
    std::string remedy = {};
};
using Findings = std::vector<Finding>;

Finding check_library();
Finding check_config(const config::Config& config);
Finding check_shared_memory();
Finding check_process_copies(const config::Settings& settings);
Finding check_meeting_dir(const std::string& path);

// RDMA and meeting_dir both need TCP's.
bool timestamps_are_off();

// Devices, libraries, locked memory and the key. What stands in RDMA's way gets the verdict `bad`.
Findings check_rdma(const config::Config& config, Verdict bad);

// Runs sdpperf, on this host if `host` is empty. A port of 0 means sdpperf's usual one.
Findings try_connection(const config::Settings& settings, const std::string& host, int port);

}  // namespace sdp::tools
