// For calls that change credentials, however they are made.
#pragma once

namespace sdp::preload {

void before_credentials_change();

}  // namespace sdp::preload
