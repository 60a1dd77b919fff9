// Finding an address's bytes, and mapping a file.
#include "go/image.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "os/syscall.h"

namespace sdp::go {

int protection_of(const Elf64_Phdr& segment) {
    return ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) |
           ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
           ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

const Elf64_Phdr* Image::find(std::uint32_t type) const {
    for (const Elf64_Phdr& segment : segments) {
        if (segment.p_type == type) return &segment;
    }
    return nullptr;
}

const Elf64_Phdr* Image::segment_at(Address address) const {
    for (const Elf64_Phdr& segment : segments) {
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_R) != 0 &&
            address - bias - segment.p_vaddr < segment.p_filesz) {
            return &segment;
        }
    }
    return nullptr;
}

std::string_view Image::from(Address address) const {
    const Elf64_Phdr* segment = segment_at(address);
    if (segment == nullptr) return {};
    const Address start = bias + segment->p_vaddr;
    return slice(file.empty() ? std::string_view{pointer_to<char>(start), segment->p_filesz}
                              : slice(file, segment->p_offset, segment->p_filesz),
                 address - start);
}

ImageFile::ImageFile(const char* path) {
    const long fd = os::sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return;
    struct stat status {};
    os::sys(SYS_fstat, fd, &status);
    const long start = os::sys(SYS_mmap, nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    os::sys(SYS_close, fd);
    if (start < 0) return;
    image_.file = {pointer_to<char>(start), static_cast<std::size_t>(status.st_size)};

    const auto header = read_at<Elf64_Ehdr>(image_.file, 0);
    const std::size_t size = header.e_phnum * sizeof(Elf64_Phdr);
    const std::string_view table = slice(image_.file, header.e_phoff, size);
    if (!image_.file.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != EM_X86_64 || header.e_phoff % alignof(Elf64_Phdr) != 0 ||
        table.size() != size) {
        return;
    }
    image_.segments = {reinterpret_cast<const Elf64_Phdr*>(table.data()), header.e_phnum};
    image_.entry = header.e_entry;
}

ImageFile::~ImageFile() {
    if (!image_.file.empty()) os::sys(SYS_munmap, image_.file.data(), image_.file.size());
}

bool ImageFile::relocate() {
    const Elf64_Phdr* dynamic = image_.find(PT_DYNAMIC);
    const std::string_view tags = dynamic != nullptr ? image_.from(dynamic->p_vaddr) : "";
    Address start = 0;
    std::size_t size = 0;
    for (std::size_t at = 0; read_at<Elf64_Dyn>(tags, at).d_tag != DT_NULL;
         at += sizeof(Elf64_Dyn)) {
        const auto tag = read_at<Elf64_Dyn>(tags, at);
        if (tag.d_tag == DT_RELA) start = tag.d_un.d_ptr;
        if (tag.d_tag == DT_RELASZ) size = tag.d_un.d_val;
    }
    const std::string_view table = slice(image_.from(start), 0, size);
    if (table.empty() ||
        os::sys(SYS_mprotect, image_.file.data(), image_.file.size(), PROT_READ | PROT_WRITE) < 0) {
        return false;
    }
    for (std::size_t at = 0; at < table.size(); at += sizeof(Elf64_Rela)) {
        const auto item = read_at<Elf64_Rela>(table, at);
        const std::string_view place = image_.from(item.r_offset);
        if (ELF64_R_TYPE(item.r_info) == R_X86_64_RELATIVE && place.size() >= sizeof item.r_addend)
            std::memcpy(const_cast<char*>(place.data()), &item.r_addend, sizeof item.r_addend);
    }
    return true;
}

bool ImageFile::may_change_code() const {
    return os::sys(SYS_mprotect, image_.file.data(), page_size,
                   PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

}  // namespace sdp::go
