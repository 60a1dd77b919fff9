// Where the project's other files are, seen from the running program.
#include "tools/common/library.h"

#include <stdexcept>

namespace sdp::tools {

namespace fs = std::filesystem;

fs::path program_directory() { return fs::read_symlink("/proc/self/exe").parent_path(); }

fs::path find_library() {
    const fs::path here = program_directory();
    const fs::path installed = (here / SDP_LIBRARY_DIRECTORY).lexically_normal();
    for (const fs::path& directory : {here, installed}) {
        std::error_code ignored;
        if (fs::is_regular_file(directory / "libsdp.so", ignored)) return directory / "libsdp.so";
    }
    throw std::runtime_error{"libsdp.so is in neither " + here.string() + " nor " +
                             installed.string() + "; build or install it"};
}

}  // namespace sdp::tools
