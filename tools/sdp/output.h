// How sdp reports trouble, and makes sure that its results were written.
#pragma once

#include <string_view>

namespace sdp::tools {

// Prints "sdp: TEXT" on standard error. The text may be anyone's.
void complain(std::string_view text) noexcept;
// Throws if anything written to standard output was lost.
void flush_output();
// Throws std::system_error for errno if `result` is negative, and else returns it.
long checked(long result, const char* doing);

}  // namespace sdp::tools
