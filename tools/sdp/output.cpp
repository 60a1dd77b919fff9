// How sdp reports trouble, and makes sure that its results were written.
#include "tools/sdp/output.h"

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <system_error>

#include "tools/common/text.h"

namespace sdp::tools {

void complain(std::string_view text) noexcept {
    std::fputs(("sdp: " + printable(text) + '\n').c_str(), stderr);
}

void flush_output() {
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
        throw std::runtime_error{"cannot write to standard output"};
    }
}

long checked(long result, const char* doing) {
    if (result < 0) throw std::system_error{errno, std::generic_category(), doing};
    return result;
}

}  // namespace sdp::tools
