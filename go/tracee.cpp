// Doing in a stopped process what the kernel does for a dynamic program: mapping it and its loader,
// and making their first stack.
#include "go/tracee.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "go/image.h"
#include "go/tracer.h"
#include "os/syscall.h"

namespace sdp::go {
namespace {

constexpr Address word_size = sizeof(Address);
// For the loader and the constructors. The program keeps the stack that the kernel gave it.
constexpr Address loader_stack_size = 256 << 10;

// Once anything has failed, the rest does no harm.
class Tracee {
public:
    // It returns with the process stopped at the program's first instruction.
    Tracee() {
        await(SIGTRAP | PTRACE_EVENT_EXEC << 8, PTRACE_CONT);
        // It must not run on by itself, half changed.
        request(PTRACE_SETOPTIONS, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
        to_next_system_call_stop();
        request(PTRACE_GETREGS, 0, &registers_);
        entry_ = registers_.rip;
        first_word_ = peek(entry_);
        poke(entry_, 0x050f);  // syscall
    }
    Tracee(const Tracee&) = delete;
    Tracee& operator=(const Tracee&) = delete;
    ~Tracee() {
        if (first_word_ != 0) {
            poke(entry_, first_word_);
            request(PTRACE_SETREGS, 0, &registers_);
        }
        request(PTRACE_DETACH, 0, 0);
    }

    void fail() { failed_ = true; }
    [[nodiscard]] Address stack() const { return registers_.rsp; }
    void go_on_at(Address instruction, Address stack) {
        if (failed_) return;
        registers_.rip = instruction;
        registers_.rsp = stack;
    }

    // 0 once anything has failed, which ends every list.
    Address peek(Address address) {
        Address word = 0;
        if (!failed_) request(PTRACE_PEEKDATA, address, &word);
        return word;
    }
    void poke(Address address, Address word) { request(PTRACE_POKEDATA, address, word); }
    void write(Address address, Address word) {
        if (!failed_) poke(address, word);
    }

    Address call(long number, Address a, Address b = 0, Address c = 0, Address d = 0, Address e = 0,
                 Address f = 0) {
        user_regs_struct during = registers_;
        during.rax = number;
        during.rdi = a, during.rsi = b, during.rdx = c;
        during.r10 = d, during.r8 = e, during.r9 = f;
        request(PTRACE_SETREGS, 0, &during);
        to_next_system_call_stop();
        to_next_system_call_stop();
        request(PTRACE_GETREGS, 0, &during);
        if (static_cast<long>(during.rax) < 0) fail();
        return during.rax;
    }
    // An `address` of 0 is any.
    Address map(Address address, Address size, int protection, long fd = -1, Address offset = 0) {
        const int flags =
            MAP_PRIVATE | (address != 0 ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
        return failed_ ? 0 : call(SYS_mmap, address, size, protection, flags, fd, offset);
    }
    long open(Address path) {
        return failed_ ? -1 : static_cast<long>(call(SYS_open, path, O_RDONLY | O_CLOEXEC));
    }

private:
    template <class Data>
    void request(long what, Address address, Data data) {
        if (os::sys(SYS_ptrace, what, pid_, address, data) < 0) fail();
    }

    // Signals go to the process, as if it were not traced.
    void await(int wanted, long resume) {
        for (;;) {
            int status = 0;
            // A thread that makes an exec takes its process's id.
            const long pid = os::sys(SYS_wait4, -1, &status, __WALL);
            if (pid < 0 || !WIFSTOPPED(status)) return fail();
            pid_ = pid;
            if (status >> 8 == wanted) return;
            request(resume, 0, status >> 16 == 0 ? WSTOPSIG(status) : 0);
        }
    }

    void to_next_system_call_stop() {
        if (os::sys(SYS_ptrace, PTRACE_SYSCALL, pid_, 0, 0) < 0) return fail();
        await(SIGTRAP | 0x80, PTRACE_SYSCALL);
    }

    long pid_ = 0;
    bool failed_ = false;
    user_regs_struct registers_{};
    Address entry_ = 0, first_word_ = 0;
};

constexpr Address room_for(std::string_view text) {
    return (text.size() / word_size + 1) * word_size;
}

// Writes downwards from `top`, into fresh memory. Gives the new top.
Address push_text(Tracee& tracee, Address top, std::string_view text) {
    top -= room_for(text);
    for (std::size_t at = 0; at < text.size(); at += word_size) {
        const std::string_view piece = slice(text, at, word_size);
        Address word = 0;
        std::memcpy(&word, piece.data(), piece.size());
        tracee.write(top + at, word);
    }
    return top;
}

struct Loaded {
    Address base = 0, entry = 0, headers = 0, header_count = 0;
};

void load_segment(Tracee& tracee, long fd, Address base, const Elf64_Phdr& segment) {
    const Address start = page_start(base + segment.p_vaddr);
    const Address file_end = base + segment.p_vaddr + segment.p_filesz;
    const Address end = page_end(base + segment.p_vaddr + segment.p_memsz);
    const int protection = protection_of(segment);
    if (page_end(file_end) > start)
        tracee.map(start, page_end(file_end) - start, protection, fd, page_start(segment.p_offset));
    if (segment.p_memsz == segment.p_filesz) return;
    const Address odd = file_end % word_size;
    Address kept = odd != 0 ? tracee.peek(file_end - odd) & ((Address{1} << 8 * odd) - 1) : 0;
    for (Address at = file_end - odd; at < page_end(file_end); at += word_size, kept = 0)
        tracee.write(at, kept);
    if (end > page_end(file_end))
        tracee.map(page_end(file_end), end - page_end(file_end), protection);
}

// `remote_path` is the same text, in the tracee.
Loaded load(Tracee& tracee, const char* path, Address remote_path) {
    const ImageFile file{path};
    const Image& image = file.image();
    Address size = 0;
    for (const Elf64_Phdr& segment : image.segments) {
        if (segment.p_type == PT_LOAD) size = std::max(size, segment.p_vaddr + segment.p_memsz);
    }
    const Address base = tracee.map(0, size, PROT_NONE);
    const long fd = tracee.open(remote_path);
    if (fd < 0) return {};
    for (const Elf64_Phdr& segment : image.segments) {
        if (segment.p_type == PT_LOAD) load_segment(tracee, fd, base, segment);
    }
    tracee.call(SYS_close, fd);
    return {base, base + image.entry, base + read_at<Elf64_Ehdr>(image.file, 0).e_phoff,
            image.segments.size()};
}

// Those would have had no effect on a static program, so they get none. But rdma-core may lie on
// the search path.
bool steers_loader(Address first_word) {
    const std::string_view start{reinterpret_cast<const char*>(&first_word), sizeof first_word};
    return (start.starts_with("LD_") && start != "LD_LIBRA") || start == "GLIBC_TU";
}

// Past the null pointer that ends it.
Address end_of_list(Tracee& tracee, Address at) {
    while (tracee.peek(at) != 0) at += word_size;
    return at + word_size;
}

}  // namespace

void start_guest_at_exec(const char* guest_path, const char* preload) {
    Tracee tracee;
    const Address variables = end_of_list(tracee, tracee.stack() + word_size);
    const Address auxiliaries = end_of_list(tracee, variables);
    // A page holds the auxiliary vector many times over.
    const Address lists_size = page_end(auxiliaries - tracee.stack() + page_size);
    const Address size = loader_stack_size + lists_size + room_for(guest_path) +
                         room_for(loader_path) + room_for(preload);
    const Address bottom = tracee.map(0, size, PROT_READ | PROT_WRITE);
    const Address guest_name = push_text(tracee, bottom + size, guest_path);
    const Address loader_name = push_text(tracee, guest_name, loader_path);
    const Address preload_variable = push_text(tracee, loader_name, preload);
    const Loaded guest = load(tracee, guest_path, guest_name);
    const Loaded loader = load(tracee, loader_path, loader_name);

    const Address stack = bottom + loader_stack_size;
    auto add = [&, next = stack](std::initializer_list<Address> words) mutable {
        for (const Address word : words) tracee.write(next, word), next += word_size;
    };
    for (Address at = tracee.stack(); at < variables; at += word_size) add({tracee.peek(at)});
    for (Address at = variables; const Address variable = tracee.peek(at); at += word_size) {
        if (!steers_loader(tracee.peek(variable))) add({variable});
    }
    add({preload_variable, 0});
    add({AT_PHDR, guest.headers, AT_PHNUM, guest.header_count, AT_ENTRY, guest.entry});
    add({AT_BASE, loader.base, aux_program_stack, tracee.stack()});
    add({aux_guest_path, guest_name, aux_tracer, static_cast<Address>(os::sys(SYS_getpid))});
    for (Address at = auxiliaries; const Address type = tracee.peek(at); at += 2 * word_size) {
        const Address value = tracee.peek(at + word_size);
        if (type != AT_PHDR && type != AT_PHNUM && type != AT_ENTRY && type != AT_BASE)
            add({type, value});
    }
    tracee.go_on_at(loader.entry, stack);
}

}  // namespace sdp::go
