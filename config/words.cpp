// Reading words, numbers and sizes as people type them, whatever the process's locale.
#include "config/words.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

namespace sdp::config {
namespace {

// After ASCII's: no-break, narrow no-break, zero-width and ideographic spaces, and the byte-order
// mark, which joining two files leaves in the middle.
constexpr std::array<std::string_view, 9> blanks{" ",      "\t",     "\f",     "\v",    "\u00a0",
                                                 "\u202f", "\u200b", "\u3000", "\ufeff"};
constexpr std::string_view unit_letters = "KMG";
constexpr std::size_t max_suggested_length = 32;
constexpr std::size_t max_quoted_length = 60;

constexpr bool is_visible(char c) { return c > ' ' && c < '\x7f'; }

std::size_t leading_blank(std::string_view text) {
    if (text.empty() || is_visible(text.front())) return 0;
    for (const std::string_view blank : blanks) {
        if (text.starts_with(blank)) return blank.size();
    }
    return 0;
}

std::size_t trailing_blank(std::string_view text) {
    if (text.empty() || is_visible(text.back())) return 0;
    for (const std::string_view blank : blanks) {
        if (text.ends_with(blank)) return blank.size();
    }
    return 0;
}

constexpr char fold(char c) {
    if (c == '-') return '_';
    return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
}

// Levenshtein's distance, with a swap of two neighbours counting as one edit.
std::size_t edit_distance(std::string_view typed, std::string_view word) {
    using Row = std::array<std::size_t, max_suggested_length + 1>;
    Row older{};
    Row old{};
    Row row{};
    std::iota(row.begin(), row.end(), std::size_t{0});
    for (std::size_t i = 1; i <= word.size(); ++i) {
        older = old;
        old = row;
        row[0] = i;
        for (std::size_t j = 1; j <= typed.size(); ++j) {
            const std::size_t change = fold(word[i - 1]) == fold(typed[j - 1]) ? 0 : 1;
            row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + change});
            if (i > 1 && j > 1 && fold(word[i - 1]) == fold(typed[j - 2]) &&
                fold(word[i - 2]) == fold(typed[j - 1])) {
                row[j] = std::min(row[j], older[j - 2] + 1);
            }
        }
    }
    return row[typed.size()];
}

// How far a unit such as K, KB or KiB shifts its number.
std::optional<unsigned> unit_shift(std::string_view unit) {
    if (unit.empty() || same_word(unit, "B") || same_word(unit, "bytes")) return 0;
    const std::size_t letter = unit_letters.find(fold(unit.front()));
    unit.remove_prefix(1);
    const bool known_tail = unit.empty() || same_word(unit, "B") || same_word(unit, "iB");
    if (letter == std::string_view::npos || !known_tail) return std::nullopt;
    return 10 * (letter + 1);
}

}  // namespace

std::string_view trim(std::string_view text) noexcept {
    while (const std::size_t size = leading_blank(text)) text.remove_prefix(size);
    while (const std::size_t size = trailing_blank(text)) text.remove_suffix(size);
    return text;
}

std::string_view take_word(std::string_view& text, char stop) noexcept {
    text = trim(text);
    const std::string_view start = text;
    while (!text.empty() && text.front() != stop && leading_blank(text) == 0) text.remove_prefix(1);
    const std::string_view word{start.data(), start.size() - text.size()};
    text = trim(text);
    return word;
}

std::string_view unquote(std::string_view text) noexcept {
    const bool enclosed = text.size() >= 2 && text.front() == text.back() &&
                          (text.front() == '"' || text.front() == '\'');
    return enclosed ? std::string_view{text.data() + 1, text.size() - 2} : text;
}

bool same_word(std::string_view a, std::string_view b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](char x, char y) { return fold(x) == fold(y); });
}

std::optional<std::size_t> find_word(std::string_view word, Words among) noexcept {
    for (std::size_t index = 0; index < among.size(); ++index) {
        if (same_word(word, among[index])) return index;
    }
    return std::nullopt;
}

std::string_view nearest_word(std::string_view word, Words among) noexcept {
    if (word.empty() || word.size() > max_suggested_length) return {};
    std::string_view nearest;
    std::size_t least = max_suggested_length;
    for (const std::string_view candidate : among) {
        const std::size_t distance = edit_distance(word, candidate);
        const bool near = 2 * distance <= std::max(word.size(), candidate.size()) + 1;
        if (near && distance > 0 && distance < least) {
            least = distance;
            nearest = candidate;
        }
    }
    return nearest;
}

std::optional<std::uint64_t> parse_number(std::string_view text, std::uint64_t most) noexcept {
    std::uint64_t number = 0;
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, number);
    if (error != std::errc{} || stop != end || number > most) return std::nullopt;
    return number;
}

std::optional<std::size_t> parse_size(std::string_view text) noexcept {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const auto shift = unit_shift(trim(text.substr(digits)));
    if (!shift) return std::nullopt;
    const auto number = parse_number(text.substr(0, digits), max_size_bytes >> *shift);
    if (!number) return std::nullopt;
    return *number << *shift;
}

std::string show_size(std::size_t bytes) {
    std::size_t steps = 0;
    for (; steps < unit_letters.size() && bytes != 0 && bytes % 1024 == 0; ++steps) bytes /= 1024;
    std::string text = std::to_string(bytes);
    if (steps > 0) text += unit_letters[steps - 1];
    return text;
}

std::string quoted(std::string_view text) {
    constexpr std::string_view hex = "0123456789abcdef";
    std::string result{'\''};
    for (const char c : text.substr(0, max_quoted_length)) {
        const auto byte = static_cast<unsigned char>(c);
        if (is_visible(c) || c == ' ') {
            result += c;
        } else {
            result += {'\\', 'x', hex[byte / 16], hex[byte % 16]};
        }
    }
    return result += text.size() > max_quoted_length ? "...'" : "'";
}

std::string complaint(std::string_view subject, std::string_view accepts, std::string_view found,
                      Words words) {
    std::string text{subject};
    if (found.empty()) return text.append(" is missing; it must be ").append(accepts);
    text.append(" must be ").append(accepts).append(", not ").append(quoted(found));
    if (const std::string_view nearest = nearest_word(found, words); !nearest.empty()) {
        text.append("; did you mean '").append(nearest).append("'?");
    }
    return text;
}

}  // namespace sdp::config
