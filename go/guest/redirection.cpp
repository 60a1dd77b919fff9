// Each function begins with one jump to a page of stubs. That is a single instruction within a
// single word, so it can be taken back while other threads run.
#include "go/guest/redirection.h"

#include <sys/mman.h>

#include "os/syscall.h"

namespace sdp::go {
namespace {

constexpr auto place_count = static_cast<std::size_t>(Place::count);

struct [[gnu::packed]] Stub {
    std::uint8_t load_r10[2]{0x49, 0xba};
    Address function = 0;
    std::uint8_t load_r11[2]{0x49, 0xbb};
    Address work = 0;
    std::uint8_t jump[6]{0xff, 0x25};  // to the address that follows
    Address entry = 0;
};
static_assert(place_count * sizeof(Stub) <= page_size);

// The whole segment, since a part would stay a mapping of its own, which profiles list.
struct CodeSegment {
    Address start = 0, size = 0;
    int protection = 0;

    [[nodiscard]] bool open() const {
        return os::sys(SYS_mprotect, start, size, protection | PROT_WRITE) == 0;
    }
    void close() const { os::sys(SYS_mprotect, start, size, protection); }
};

constinit CodeSegment code_segment;
constinit Survey surveyed;
constinit std::array<std::uint64_t, place_count> first_words{};

// Within a jump's reach of the code. Below it is best, since the heap grows above. 0 if none is.
Address map_page_near(Address code) {
    constexpr Address reach = 1 << 30;
    for (Address distance = page_size; distance < reach; distance *= 2) {
        for (const Address wanted : {code - distance, code + reach - distance}) {
            const long got = os::sys(SYS_mmap, wanted, page_size, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (static_cast<Address>(got) == wanted) return wanted;
            if (got > 0) os::sys(SYS_munmap, got, page_size);
        }
    }
    return 0;
}

std::uint64_t swap_first_word(Address function, std::uint64_t word) {
    return __atomic_exchange_n(pointer_to<std::uint64_t>(function), word, __ATOMIC_SEQ_CST);
}

std::uint64_t jump_to(Address target, Address function) {
    constexpr std::uint64_t opcode = 0xe9, jump_size = 5, traps = 0xcccccc;
    const auto distance = static_cast<std::uint32_t>(target - function - jump_size);
    return opcode | std::uint64_t{distance} << 8 | traps << 40;
}

}  // namespace

void redirect(const Image& image, const Survey& found, Replacement (*replacement_for)(Place)) {
    const Elf64_Phdr& segment = *image.segment_at(found.code_start);
    const Address start = page_start(image.bias + segment.p_vaddr);
    code_segment = {start, image.bias + segment.p_vaddr + segment.p_memsz - start,
                    protection_of(segment)};
    const Address page = code_segment.size < 1 << 30 ? map_page_near(start) : 0;
    if (page == 0) return;
    for (std::size_t index = 0; index < place_count; ++index) {
        const Replacement replacement = replacement_for(static_cast<Place>(index));
        const Stub stub{.function = found.places[index],
                        .work = reinterpret_cast<Address>(replacement.work),
                        .entry = reinterpret_cast<Address>(replacement.entry)};
        std::memcpy(pointer_to(page + index * sizeof stub), &stub, sizeof stub);
    }
    if (os::sys(SYS_mprotect, page, page_size, PROT_READ | PROT_EXEC) < 0 || !code_segment.open()) {
        os::sys(SYS_munmap, page, page_size);
        return;
    }
    surveyed = found;
    for (std::size_t index = 0; index < place_count; ++index) {
        if (const Address function = found.places[index])
            first_words[index] =
                swap_first_word(function, jump_to(page + index * sizeof(Stub), function));
    }
    code_segment.close();
}

bool undo_redirection() {
    if (!code_segment.open()) return false;
    const auto restore = [](std::size_t index) {
        if (const Address function = surveyed.places[index])
            swap_first_word(function, first_words[index]);
    };
    // This comes last: a thread that it starts has no storage of libc's, and must not enter ours.
    constexpr auto start_thread = static_cast<std::size_t>(Place::start_thread);
    for (std::size_t index = 0; index < place_count; ++index) {
        if (index != start_thread) restore(index);
    }
    restore(start_thread);
    code_segment.close();
    return true;
}

bool is_go_code(Address address) {
    return address >= surveyed.code_start && address < surveyed.code_end;
}

}  // namespace sdp::go
