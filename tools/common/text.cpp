// Text for people to read.
#include "tools/common/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <cwchar>

namespace sdp::tools {
namespace {

// Decodes as UTF-8 for a scope, whatever the user's locale. Without C.UTF-8, only ASCII decodes.
class Utf8Decoder {
public:
    Utf8Decoder() : before_{uselocale(utf8())} {}
    Utf8Decoder(const Utf8Decoder&) = delete;
    Utf8Decoder& operator=(const Utf8Decoder&) = delete;
    ~Utf8Decoder() { uselocale(before_); }

    struct Character {
        std::string_view bytes;
        int width;  // negative if it is unfit to print
    };

    // Removes the first character from a text that is not empty.
    static Character take(std::string_view& text) {
        std::mbstate_t state{};
        wchar_t code = 0;
        const std::size_t size = std::mbrtowc(&code, text.data(), text.size(), &state);
        const bool decoded = size >= 1 && size <= text.size();
        const Character character{text.substr(0, decoded ? size : 1),
                                  decoded && !misleads(code) ? wcwidth(code) : -1};
        text.remove_prefix(character.bytes.size());
        return character;
    }

private:
    static locale_t utf8() {
        static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
        return locale;
    }
    // Zero-width characters, line separators and overrides of the writing direction.
    static bool misleads(wchar_t code) {
        return (code >= 0x200b && code <= 0x200f) || (code >= 0x2028 && code <= 0x202e) ||
               (code >= 0x2060 && code <= 0x2069) || code == 0xfeff;
    }

    locale_t before_;
};

}  // namespace

std::string printable(std::string_view text) {
    const Utf8Decoder decoder;
    std::string result;
    while (!text.empty()) {
        const auto [bytes, width] = Utf8Decoder::take(text);
        if (width >= 0) {
            result += bytes;
            continue;
        }
        for (const char byte : bytes) {
            result += fmt::format("\\x{:02x}", unsigned{static_cast<unsigned char>(byte)});
        }
    }
    return result;
}

std::size_t display_width(std::string_view text) {
    const Utf8Decoder decoder;
    std::size_t cells = 0;
    while (!text.empty()) cells += std::max(Utf8Decoder::take(text).width, 0);
    return cells;
}

std::string wrapped(std::string_view text, std::size_t indent, std::size_t width) {
    std::string result;
    std::size_t column = indent;
    while (!text.empty()) {
        const std::string_view word = text.substr(0, text.find(' '));
        text.remove_prefix(std::min(word.size() + 1, text.size()));
        const std::size_t cells = display_width(word);
        if (column > indent && column + 1 + cells > width) {
            result.append("\n").append(indent, ' ');
            column = indent;
        } else if (column > indent) {
            result += ' ';
            ++column;
        }
        result += word;
        column += cells;
    }
    return result;
}

std::string short_bytes(double bytes) {
    if (bytes < 1000) return fmt::format("{:.0f}", bytes);
    std::string_view units = "KMGTPE";
    for (bytes /= 1024; bytes >= 999.5 && units.size() > 1; bytes /= 1024) units.remove_prefix(1);
    return fmt::format("{:.{}f}{}", bytes, bytes < 9.95 ? 1 : 0, units.front());
}

}  // namespace sdp::tools
