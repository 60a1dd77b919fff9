// Text without a heap, which the child of a vfork may not use.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace sdp::go {

// What does not fit is cut off.
template <std::size_t capacity>
class Text {
public:
    Text() = default;
    Text(std::initializer_list<std::string_view> parts) {
        for (const std::string_view part : parts) {
            for (const char each : part) {
                if (!full()) characters_[size_++] = each;
            }
        }
    }

    explicit operator bool() const { return size_ > 0; }
    [[nodiscard]] bool full() const { return size_ == capacity; }
    [[nodiscard]] std::string_view view() const { return {characters_.data(), size_}; }
    [[nodiscard]] const char* c_str() const { return characters_.data(); }

private:
    std::array<char, capacity + 1> characters_{};
    std::size_t size_ = 0;
};

// Why a program is left alone. It completes "PROGRAM is a Go program ...", or is empty.
using Obstacle = Text<255>;

// As substr, but it never throws.
constexpr std::string_view slice(std::string_view whole, std::size_t start,
                                 std::size_t size = std::string_view::npos) {
    if (start > whole.size()) return {};
    return {whole.data() + start, size < whole.size() - start ? size : whole.size() - start};
}

}  // namespace sdp::go
