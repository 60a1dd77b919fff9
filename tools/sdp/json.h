// JSON as sdp prints it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace sdp::tools {

using Json = nlohmann::ordered_json;

// In ASCII, so that no name can drive a terminal. Malformed UTF-8 becomes U+FFFD.
inline std::string json_text(const Json& json, bool compact = false) {
    return json.dump(compact ? -1 : 2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace sdp::tools
