// Changing the program's code in memory, and changing it back.
#pragma once

#include <span>

#include "go/guest/call.h"
#include "go/survey.h"

namespace sdp::go {

struct Replacement {
    void (*entry)();      // where the function jumps to
    void (*work)(Call&);  // for that to call
};

// Changes every place or none. No other thread may be running the program yet.
void redirect(const Image& image, const Survey& found, Replacement (*replacement_for)(Place));
// Other threads may be running it. False if the code may not be changed any more.
bool undo_redirection();

bool is_go_code(Address address);

}  // namespace sdp::go
