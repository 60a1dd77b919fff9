// Reading the letters as netperf's getopt does.
#include "tools/sdpperf/netperf_flags.h"

#include <fmt/format.h>

#include <cctype>
#include <span>
#include <stdexcept>
#include <utility>

namespace sdp::perf {
namespace {

struct Letters {
    std::string_view place, with_value, without_value;
    std::string_view netperf_only;  // some of which are ours on the other side
};

// These mean the same on both sides, whatever they mean to netperf.
constexpr std::string_view letters_of_both_sides = "tmMrHplPT";
constexpr Letters global_letters{"before", "fvD", "cCjh", "aAbBdFiIkKLnNoOsSVwWyYZ46"};
constexpr Letters test_letters{"after", "sSb", "oDh", "aABcCdeFgGiIkKlLnNOqRuVw46"};

bool has(std::string_view letters, char letter) { return letters.find(letter) != letters.npos; }

[[noreturn]] void refuse_letter(char letter, const Letters& side) {
    const Letters& other = &side == &test_letters ? global_letters : test_letters;
    const bool ours = has(other.with_value, letter) || has(other.without_value, letter);
    std::string cause = fmt::format("netperf's -{} {} '--' is not supported", letter, side.place);
    if (!has(side.netperf_only, letter)) cause = fmt::format("there is no -{} here", letter);
    if (ours) cause += fmt::format("; sdpperf's -{} goes {} '--'", letter, other.place);
    throw std::runtime_error{cause};
}

void refuse_netperfs_values(char letter, std::string_view value) {
    if (letter == 'P' && value == "0") {
        throw std::runtime_error{
            "netperf's -P 0 is not supported: -P is the number of connections, which must be from "
            "1 to 256, and -v 0 leaves the headings out"};
    }
    if (letter == 'l' && value.starts_with('-')) {
        throw std::runtime_error{
            "netperf's negative -l is not supported: the length in seconds must be positive"};
    }
}

class Translation {
public:
    explicit Translation(std::span<const std::string> words) : rest_{words} {}

    std::vector<std::string> finish() && {
        while (!rest_.empty()) {
            const std::string& word = take();
            if (word == "--") {
                side_ = &test_letters;
            } else if (word.size() > 1 && word[0] == '-' && is_letter(word[1])) {
                for (std::string_view letters = word; letters.size() > 1;)
                    letters = translate(letters.substr(1));
            } else {
                done_.push_back(word);
            }
        }
        return std::move(done_);
    }

private:
    // Any other digit begins a long option's negative value.
    static bool is_letter(char each) {
        return std::isalpha(static_cast<unsigned char>(each)) != 0 || has("46", each);
    }
    const std::string& take() { return std::exchange(rest_, rest_.subspan(1)).front(); }
    [[nodiscard]] bool next_has_only(std::string_view characters) const {
        return !rest_.empty() && rest_[0].find_first_not_of(characters) == std::string::npos;
    }

    // Takes the first letter. Gives `letters` if more follow in this word, and else nothing.
    std::string_view translate(std::string_view letters) {
        const char letter = letters[0];
        const std::string flag{'-', letter};
        std::string value{letters.substr(1)};
        if (has(letters_of_both_sides, letter) || has(side_->with_value, letter)) {
            done_.push_back(flag);
            if (value.empty() && rest_.empty()) return {};
            if (value.empty()) value = take();
            refuse_netperfs_values(letter, value);
            done_.push_back(value);
            return {};
        }
        if (!has(side_->without_value, letter)) refuse_letter(letter, *side_);
        if (letter == 'o') {
            if (value.empty())
                value = rest_.empty() || rest_[0].starts_with('-') ? "default" : take();
            done_.insert(done_.end(), {flag, value});
            return {};
        }
        // -c and -C may have a calibration after them, and the test's -D the ends that it is for.
        if (value.empty() && has("cCD", letter) &&
            next_has_only(letter == 'D' ? "LlRr," : "0123456789.")) {
            take();
        }
        // Latencies are always kept, and TCP_NODELAY is set already.
        if (!has("jD", letter)) done_.push_back(flag);
        return letters;
    }

    std::span<const std::string> rest_;
    const Letters* side_ = &global_letters;
    std::vector<std::string> done_;
};

}  // namespace

std::vector<std::string> from_netperf(const std::vector<std::string>& words) {
    return Translation{words}.finish();
}

}  // namespace sdp::perf
