// The guest's two beginnings: as a preload of a dynamic program, and in a static program's place.
#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include "go/guest/calls.h"
#include "go/guest/children.h"
#include "go/guest/entry.h"
#include "go/launch.h"
#include "os/syscall.h"

// With this, the linker gives the guest the headers by which the loader knows a program.
extern "C" [[gnu::section(".interp"), gnu::used]] const char sdp_go_loader[] =
    "/lib64/ld-linux-x86-64.so.2";

namespace sdp::go {
namespace {

// The file may have changed since it was examined, so this is the survey that counts.
void reach(const Image& image, std::string_view guest) {
    const Survey found = survey(image);
    // The notice also shows that the library is there.
    if (found.obstacle || notify(preload::Notice::has_own_scheduler) != 0) return;
    sdp_go_goroutine_offset = found.goroutine_offset;
    follow_execs(guest);
    redirect(image, found, replacement_for);
}

// The program's children must not load the guest, nor the program see it.
void leave_environment() {
    for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
        const std::string_view variable{*each};
        const std::size_t last = variable.rfind(':');
        if (variable.starts_with(preload_prefix) && variable.ends_with(guest_name) &&
            last != std::string_view::npos) {
            std::memset(*each + last, 0, variable.size() - last);
        }
    }
}

// The loader runs no constructor of what it takes for the program.
[[gnu::constructor]] void start_dynamic() {
    leave_environment();
    Image image;
    // The program comes first.
    dl_iterate_phdr(
        [](dl_phdr_info* object, std::size_t /*size*/, void* found) {
            static_cast<Image*>(found)->segments = {object->dlpi_phdr, object->dlpi_phnum};
            static_cast<Image*>(found)->bias = object->dlpi_addr;
            return 1;
        },
        &image);
    Dl_info guest{};
    if (dladdr(sdp_go_loader, &guest) != 0) reach(image, guest.dli_fname);
}

// `stack` is as the kernel made it: a count, two lists, and the auxiliary vector.
Address auxiliary_value(Address stack, Address type) {
    const Address* word = pointer_to<Address>(stack) + 1;
    for (int lists = 2; lists > 0; ++word) lists -= *word == 0 ? 1 : 0;
    while (word[0] != AT_NULL && word[0] != type) word += 2;
    return word[0] == type ? word[1] : 0;
}

bool has_word_for_go() {
    Address thread_pointer = 0;
    asm("mov %%fs:0, %0" : "=r"(thread_pointer));
    return reinterpret_cast<Address>(&this_thread.goroutine) == thread_pointer - sizeof(Address);
}

}  // namespace

extern "C" [[gnu::used, noreturn]] void sdp_go_start_static() {
    while (os::sys(SYS_wait4, getauxval(aux_tracer), nullptr, __WALL) == -EINTR) continue;
    const Address stack = getauxval(aux_program_stack);
    const Address headers = auxiliary_value(stack, AT_PHDR);
    Image image;
    image.segments = {pointer_to<Elf64_Phdr>(headers), auxiliary_value(stack, AT_PHNUM)};
    image.entry = auxiliary_value(stack, AT_ENTRY);
    if (const Elf64_Phdr* own = image.find(PT_PHDR); own != nullptr && has_word_for_go()) {
        image.bias = headers - own->p_vaddr;
        reach(image, pointer_to<char>(getauxval(aux_guest_path)));
    }
    sdp_go_start_program(image.entry, stack);
}

}  // namespace sdp::go
