// The way from the runtime's record of its module to each function. The table alone will not do,
// since from Go 1.26 on it no longer says where the code starts.
#include "go/function_table.h"

namespace sdp::go {
namespace {

struct GoSlice {
    Address start;
    std::uint64_t size, capacity;
};

// How runtime.firstmoduledata begins.
struct Module {
    Address header;
    GoSlice names, units, files, values, functions, entries;
    Address buckets, first_instruction, last_instruction, code_start, code_end;
};

struct TableHeader {
    std::uint32_t magic;
    std::uint8_t zeroes[2], instruction_size, pointer_size;
    std::uint64_t functions, files, unused, names_offset;
};

struct TableEntry {
    std::uint32_t code_offset, record_offset;
};

constexpr std::uint32_t magic_of_1_18 = 0xfffffff0;
constexpr std::uint32_t magic_of_1_20 = 0xfffffff1;
constexpr std::size_t record_name_offset = 4;
constexpr std::uint8_t assembly_flag = 4;
// The names follow the header, after some padding.
constexpr Address most_header_size = 256;

}  // namespace

std::optional<FunctionTable> FunctionTable::of_module(const Image& image, std::string_view bytes) {
    const auto module = read_at<Module>(bytes, 0);
    const auto header = read_at<TableHeader>(image.from(module.header), 0);
    if ((header.magic != magic_of_1_18 && header.magic != magic_of_1_20) ||
        header.pointer_size != sizeof(Address) ||
        module.names.start != module.header + header.names_offset ||
        module.entries.size != header.functions + 1) {
        return std::nullopt;
    }
    FunctionTable table;
    table.code_start = module.code_start;
    table.code_end = module.code_end;
    table.code_ = slice(image.from(module.code_start), 0, module.code_end - module.code_start);
    table.names_ = slice(image.from(module.names.start), 0, module.names.size);
    table.entries_ = slice(image.from(module.functions.start), 0, module.functions.size);
    table.size_ = header.functions;
    table.flags_offset_ = header.magic == magic_of_1_18 ? 37 : 41;
    if (table.size_ >= table.entries_.size() / sizeof(TableEntry)) return std::nullopt;
    return table;
}

std::optional<FunctionTable> FunctionTable::find(const Image& image) {
    // It is in the last segment, and those before that may be large.
    for (std::size_t index = image.segments.size(); index-- > 0;) {
        const Elf64_Phdr& segment = image.segments[index];
        if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
        const std::string_view data = image.from((image.bias + segment.p_vaddr + 7) & ~Address{7});
        for (std::size_t at = 0; at < data.size(); at += sizeof(Address)) {
            const auto header = read_at<Address>(data, at);
            const Address distance = read_at<Address>(data, at + sizeof header) - header;
            if (distance < sizeof(TableHeader) || distance > most_header_size) continue;
            if (const auto table = of_module(image, slice(data, at))) return table;
        }
    }
    return std::nullopt;
}

bool FunctionTable::has(std::string_view name) const {
    // Each lies between two zeroes.
    constexpr std::string_view zero{"\0", 1};
    const Text<64> wanted{zero, name, zero};
    return memmem(names_.data(), names_.size(), wanted.c_str(), wanted.view().size()) != nullptr;
}

std::optional<Function> FunctionTable::assembled(std::size_t index) const {
    const auto entry = read_at<TableEntry>(entries_, index * sizeof(TableEntry));
    const std::string_view record = slice(entries_, entry.record_offset);
    if ((read_at<std::uint8_t>(record, flags_offset_) & assembly_flag) == 0) return std::nullopt;
    const auto next = read_at<TableEntry>(entries_, (index + 1) * sizeof(TableEntry));
    const std::string_view name = slice(names_, read_at<std::uint32_t>(record, record_name_offset));
    return Function{.name = slice(name, 0, name.find('\0')),
                    .address = code_start + entry.code_offset,
                    .code = slice(code_, entry.code_offset, next.code_offset - entry.code_offset)};
}

}  // namespace sdp::go
