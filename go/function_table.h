// Go's own table of its functions, which a stripped program keeps.
#pragma once

#include <optional>

#include "go/image.h"

namespace sdp::go {

struct Function {
    std::string_view name;
    Address address = 0;
    std::string_view code;  // with the padding behind it
};

class FunctionTable {
public:
    // Nothing unless the program has one in the layout of Go 1.18 or later.
    static std::optional<FunctionTable> find(const Image& image);

    [[nodiscard]] std::size_t size() const { return size_; }
    // Nothing for one that was compiled from Go, whose name and code are then not touched.
    [[nodiscard]] std::optional<Function> assembled(std::size_t index) const;
    // It reads every name.
    [[nodiscard]] bool has(std::string_view name) const;

    Address code_start = 0, code_end = 0;

private:
    static std::optional<FunctionTable> of_module(const Image& image, std::string_view module);

    std::string_view names_, entries_, code_;
    std::size_t size_ = 0;
    std::size_t flags_offset_ = 0;
};

}  // namespace sdp::go
