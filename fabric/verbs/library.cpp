// Loading rdma-core, and taking over its descriptors.
#include "fabric/verbs/library.h"

#include <dlfcn.h>
#include <fcntl.h>

#include "os/syscall.h"

namespace sdp::fabric::verbs {
namespace {

bool look_up_functions() {
    // librdmacm depends on libibverbs, so its handle finds both.
    void* library = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL);
    bool complete = library != nullptr;
#define SDP_LOOK_UP(name) \
    if (complete) api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #name));
#define SDP_REQUIRE(name) complete = complete && api.name != nullptr;
    SDP_RDMA_FUNCTIONS(SDP_LOOK_UP)
    SDP_NEWER_RDMA_FUNCTIONS(SDP_LOOK_UP)
    SDP_RDMA_FUNCTIONS(SDP_REQUIRE)
#undef SDP_LOOK_UP
#undef SDP_REQUIRE
    // The application must not find our failure in its own next dlerror().
    dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it by thread
    return complete;
}

}  // namespace

bool load_libraries() {
    static constinit bool tried = false;
    static constinit bool loaded = false;
    if (!tried) loaded = look_up_functions();
    tried = true;
    return loaded;
}

FieldFd::~FieldFd() {
    if (field_ != nullptr) *field_ = -1;
}

bool FieldFd::adopt(int& field) noexcept {
    field_ = &field;
    const bool placed = fd_.adopt(field);
    refresh();
    return placed && os::sys(SYS_fcntl, fd_.get(), F_SETFL, O_NONBLOCK) == 0;
}

}  // namespace sdp::fabric::verbs
