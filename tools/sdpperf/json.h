// The JSON forms that control messages share with results.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "tools/sdpperf/end_report.h"
#include "tools/sdpperf/spec.h"

namespace sdp::perf {

using Json = nlohmann::ordered_json;

Json as_json(const Spec& spec);
Json as_json(const BytesByMode& bytes);
Json as_json(const Latency& latency);
Json as_json(const EndReport& report);

// In ASCII, with malformed UTF-8 replaced. An indent of -1 gives one line.
std::string dump(const Json& json, int indent = -1);

}  // namespace sdp::perf
