// The loader's calls, by which a program can reach glibc's functions without passing our symbols.
// What they do depends on their return address (RTLD_NEXT, $ORIGIN, RUNPATH), so each ends in a
// jump. Nothing here calls the loader, whose dlerror() state is the program's.
#include <algorithm>

#include "preload/libc.h"
#include "preload/rings.h"
#include "preload/tail_call.h"
#include "sdp/runtime/code_survey.h"
#include "sdp/runtime/thread_state.h"

namespace sdp::preload {
namespace {

void before_load(Lmid_t space, const char* path, int flags) {
    const KeptErrno kept;
    // What the library loads for itself is rdma-core.
    if (path != nullptr && (flags & RTLD_NOLOAD) == 0 && !this_thread.inside)
        code_survey::before_load();
    // Another namespace has a libc of its own, whose errno and threads are not ours.
    if (space != LM_ID_BASE) return before_bypass(Trigger::dlmopen);
    if ((flags & RTLD_DEEPBIND) != 0) before_look_up_in_glibc();
}

void before_look_up(const char* name) {
    if (name == nullptr) return;
    const KeptErrno kept;
    const std::uint32_t hash = elf::gnu_hash_of(name);
    const auto is_it = [=](const elf::Name& each) {
        return each.gnu_hash == hash && elf::same_text(each.text, name);
    };
    switch (std::ranges::find_if(symbol_names, is_it) - symbol_names.begin()) {
        case symbol::count:
        case symbol::__asan_default_options:
            return;
#define SDP_CASE(each) case symbol::each:
            SDP_OF_LIBURING(SDP_CASE)
#undef SDP_CASE
            return rings::lose_sight();
        default:
            return before_look_up_in_glibc();
    }
}

}  // namespace
}  // namespace sdp::preload

using namespace sdp::preload;  // NOLINT(google-build-using-namespace)

extern "C" [[gnu::used]] void* sdp_prepare_dlopen(const char* path, int flags) {
    before_load(LM_ID_BASE, path, flags);
    return next_function(symbol::dlopen);
}
SDP_JUMP_AFTER(dlopen, sdp_prepare_dlopen);

extern "C" [[gnu::used]] void* sdp_prepare_dlmopen(Lmid_t space, const char* path, int flags) {
    before_load(space, path, flags);
    return next_function(symbol::dlmopen);
}
SDP_JUMP_AFTER(dlmopen, sdp_prepare_dlmopen);

extern "C" [[gnu::used]] void* sdp_prepare_dlsym(void* handle, const char* name) {
    // A search that starts at the program comes to our symbol first.
    if (handle != RTLD_DEFAULT && handle != _r_debug.r_map) before_look_up(name);
    return next_function(symbol::dlsym);
}
SDP_JUMP_AFTER(dlsym, sdp_prepare_dlsym);

extern "C" [[gnu::used]] void* sdp_prepare_dlvsym(void* /*handle*/, const char* name) {
    // Our symbols have no version, so this passes them by wherever it starts.
    before_look_up(name);
    return next_function(symbol::dlvsym);
}
SDP_JUMP_AFTER(dlvsym, sdp_prepare_dlvsym);
