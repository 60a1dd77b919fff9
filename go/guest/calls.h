// What stands for each of the runtime's functions.
#pragma once

#include "go/guest/redirection.h"

namespace sdp::go {

Replacement replacement_for(Place place);

}  // namespace sdp::go
