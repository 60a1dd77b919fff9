// Sums the library's records.
#include "tools/sdpperf/end_report.h"

namespace sdp::perf {

void add_difference(Record& total, const Record& before, const Record& after) {
    for (const auto& [name, bytes] : carriers) {
        total.sent.*bytes += after.sent.*bytes - before.sent.*bytes;
        total.received.*bytes += after.received.*bytes - before.received.*bytes;
    }
    for (const auto& [name, count] : counters) total.*count += after.*count - before.*count;
    // One connection with a reason is enough to explain a shortfall.
    if (total.reason == Reason::none) total.reason = after.reason;
    if (total.zero_copy_reason == Reason::none) total.zero_copy_reason = after.zero_copy_reason;
    if (total.fabric == FabricKind::none) total.fabric = after.fabric;
    total.srcavail_threshold = after.srcavail_threshold;
    total.sinkavail_threshold = after.sinkavail_threshold;
}

}  // namespace sdp::perf
