// What a listener or a destination has learnt from its connections, for `offload_after auto`.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "sdp/meeting/witness.h"
#include "sdp/stats/reason.h"

namespace sdp {

// Everything is counted in calls, each of which saves about the same once it is offloaded.
// Any thread or relative may use it at any time, and a race only blurs it. Zeroes are a blank one.
class Experience {
public:
    // A connection that gets this far offloads, unless a witness has proved dear.
    static constexpr std::uint32_t long_life = 256;
    // When an end that follows first looks for a meeting.
    static constexpr std::uint32_t first_look = 32;
    // More than this is not told apart.
    static constexpr std::uint32_t longest_life = 1024;
    static constexpr std::uint64_t bytes_per_call = 64 << 10;

    enum class Answer : std::uint8_t { none, in_new_segment, in_kept_segment };
    enum class Basis : std::uint8_t { too_little, lives, silence };
    struct Advice {
        Basis basis;
        std::uint32_t meet_after = long_life;
        // Whether to join a meeting that the other end begins sooner.
        bool may_follow = true;
    };
    struct Life {
        std::uint64_t calls;  // with the bytes' share
        std::uint64_t bytes;
        std::uint64_t wake_ups;
    };

    // For one connection.
    Advice advise() {
        if (get(told_) < fewest_lives) return {Basis::too_little};
        const bool silence = get(silences_) >= most_silences;
        if (!silence && get(new_segments_) < most_new_segments)
            return {Basis::lives, get(if_kept_), false};
        // Without a try and a look now and then, it would never learn that things have got better.
        const std::uint32_t cautions = count(cautions_);
        if (cautions % cautions_per_try == 0) {
            put(silences_, 0);
            put(new_segments_, 0);
        }
        const bool looks = cautions % cautions_per_look == 0 && get(if_kept_) <= first_look;
        return {silence ? Basis::silence : Basis::lives, silence ? long_life : get(if_new_), looks};
    }

    void note_life(const Life& told) {
        // A message that has to wake its reader saves about half as much.
        const std::uint64_t calls = std::min<std::uint64_t>(told.calls, longest_life);
        const std::uint64_t burden = std::min(told.bytes, most_fresh_bytes) / fresh_bytes_per_call +
                                     std::min(told.wake_ups, calls / 2);
        const auto life = static_cast<std::uint32_t>(calls | burden << burden_shift);
        Word& slot = lives_[count(told_) % lives_.size()];
        if (get(slot) == life) return;
        put(slot, life);
        choose_starts();
    }

    // How many sends passed a witness; 0 if the proof needed none.
    void note_proof(std::uint32_t sends, bool finished) {
        const std::uint32_t before = get(witnessed_sends_);
        const std::uint32_t now = !finished ? std::max({before, sends, fewest_witnessed_sends})
                                  : before == 0 || sends == 0 ? sends
                                                              : (3 * before + sends) / 4;
        if (now == before) return;
        put(witnessed_sends_, now);
        choose_starts();
    }

    void note_answer(Answer answer, Reason if_none = Reason::no_peer) {
        if (answer == Answer::none) put(last_silence_, static_cast<std::uint32_t>(if_none));
        put(silences_, answer == Answer::none ? std::min(get(silences_) + 1, most_silences) : 0);
        if (answer == Answer::in_kept_segment) put(new_segments_, 0);
        if (answer == Answer::in_new_segment)
            put(new_segments_, std::min(get(new_segments_) + 1, most_new_segments));
    }

    // For Basis::silence.
    [[nodiscard]] Reason why_silent() const { return static_cast<Reason>(get(last_silence_)); }

    void forget() {
        for (Word& life : lives_) put(life, 0);
        for (Word* word : {&told_, &silences_, &new_segments_, &witnessed_sends_}) put(*word, 0);
    }

private:
    using Word = std::atomic<std::uint32_t>;

    // What an offload costs, with the calls that pass on TCP meanwhile. A new segment is taken to
    // come with a new process, which must start its runtime.
    static constexpr int price_if_kept = 44;
    static constexpr int price_if_new = 240;
    // A witness adds this for each send, and as much again for those beyond the fewest: they are
    // needed where the ends share a processor, and there an offload saves less.
    static constexpr std::uint32_t price_per_witnessed_send = 6;
    static constexpr std::uint32_t fewest_witnessed_sends = Witness::bits_needed;
    // The first bytes through a segment fault its pages in, up to a window of them.
    static constexpr std::uint64_t most_fresh_bytes = 3584 << 10;
    static constexpr std::uint64_t fresh_bytes_per_call = 16 << 10;
    static constexpr unsigned burden_shift = 16;

    static constexpr std::uint32_t fewest_lives = 4;
    static constexpr std::uint32_t most_silences = 8;
    static constexpr std::uint32_t most_new_segments = 6;
    static constexpr std::uint32_t cautions_per_try = 512;
    static constexpr std::uint32_t cautions_per_look = 4;

    static std::uint32_t get(const Word& word) { return word.load(std::memory_order_relaxed); }
    static void put(Word& word, std::uint32_t value) {
        word.store(value, std::memory_order_relaxed);
    }
    static std::uint32_t count(Word& word) {
        return word.fetch_add(1, std::memory_order_relaxed) + 1;
    }

    void choose_starts() {
        const std::uint32_t sends = get(witnessed_sends_);
        const auto for_witness = static_cast<int>(
            price_per_witnessed_send * (2 * sends - std::min(sends, fewest_witnessed_sends)));
        const int latest = sends > 0 ? longest_life : long_life;
        put(if_kept_, best_start(price_if_kept + for_witness, latest));
        put(if_new_, best_start(price_if_new + for_witness, latest));
    }

    // The start that would have gained most over the remembered connections.
    [[nodiscard]] std::uint32_t best_start(int price, int latest) const {
        int best = latest;
        int best_gain = INT32_MIN;
        for (const int start : {1024, 512, 256, 128, 64, 32, 16, 8, 4, 1}) {
            if (start > latest) continue;
            // One that outlives them all is probably long.
            int gain = (static_cast<int>(longest_life) - start) / 16;
            for (const Word& word : lives_) {
                const std::uint32_t both = get(word);
                const auto life = static_cast<int>(both & 0xFFFFU);
                const int cost = price + static_cast<int>(both >> burden_shift);
                // The next may live a little longer than one that only just escaped.
                const bool close = 2 * life > start && start < latest;
                gain += life >= start ? life - start - cost : close ? -cost / 4 : 0;
            }
            if (gain <= best_gain) continue;
            best = start;
            best_gain = gain;
        }
        return static_cast<std::uint32_t>(best);
    }

    Word told_{0};
    Word if_kept_{0}, if_new_{0};
    // How many meetings in a row ended that way.
    Word silences_{0}, new_segments_{0};
    Word last_silence_{0};
    Word witnessed_sends_{0};
    Word cautions_{0};
    std::array<Word, 32> lives_{};
};

}  // namespace sdp
