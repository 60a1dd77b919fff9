// One stream of blocking calls over the modelled link, with the real protocol, chooser and fabric.
#pragma once

#include "config/settings.h"
#include "os/clock.h"
#include "test/model/costs.h"

namespace sdp::model {

// The first two count only what follows the start.
struct Figures {
    double fill = 0;  // of the link's raw rate
    double zero_copy_share = 0;
    double copies = 0;  // for each byte that went by BCopy, at both ends together
    double requests_per_mebibyte = 0;
    double events_per_second = 0;  // at both ends together
    Duration start{};              // for the set-up and the first 16 MiB
};

Figures run_stream(const Costs& costs, config::Mode mode, std::size_t call_size);

}  // namespace sdp::model
