// The proof that a candidate holds the other end of this very connection. Under NAT its four-tuple
// can mirror ours although it does not. docs/security.md gives the argument.
#pragma once

#include <variant>

#include "sdp/kernel/syn.h"
#include "sdp/meeting/experience.h"
#include "sdp/meeting/local_witness.h"
#include "sdp/meeting/path.h"
#include "sdp/meeting/remote_witness.h"
#include "sdp/stream/events.h"

namespace sdp {

class PeerProof {
public:
    // It tells the candidate what we know, and in the end `experience`, if any, what it has cost.
    PeerProof(int fd, transfer::Endpoint& endpoint, Path& met, bool accepted, Syn& syn,
              Experience* experience);
    PeerProof(const PeerProof&) = delete;
    PeerProof& operator=(const PeerProof&) = delete;
    ~PeerProof();

    // Takes in the candidate's evidence and the witness's, and answers.
    void advance(int fd);
    // Once the stream is back on TCP: why the candidate has refused, or none.
    Reason last_word();

    // What the stream may do by now.
    [[nodiscard]] stream::event::Permit permit() const;
    // Why this attempt is over, or none.
    [[nodiscard]] Reason failure(Instant now) const;
    // Whether another attempt would end the same way.
    [[nodiscard]] bool refused() const { return stage_ == Stage::refused; }
    // Whether failure() may come with nothing but time.
    [[nodiscard]] bool awaits_answer() const { return asked_at() != never; }

    // Null unless the application's sends must now pass that kind of witness.
    template <class Kind>
    Kind* witness() {
        const bool wanted = stage_ == Stage::plausible || stage_ == Stage::vouched_for;
        return wanted ? std::get_if<Kind>(&witness_) : nullptr;
    }

private:
    enum class Stage : std::uint8_t {
        unknown,      // the end that accepted has yet to judge the SYN
        plausible,    // and found nothing against the pair
        vouched_for,  // by a candidate whose word is not enough to give it our bytes
        proven,
        refused,
    };
    // On the wire.
    enum class Verdict : std::uint8_t { plausible = 1, proven, rewritten, unproven };

    [[nodiscard]] Instant asked_at() const;
    [[nodiscard]] bool holds_descriptor() const;
    Verdict judge_syn(int fd, const transfer::Body& claim);
    void pronounce(Verdict verdict);
    void accept(Verdict verdict);

    transfer::Endpoint& endpoint_;
    Syn& syn_;
    const Path& path_;
    Experience* const experience_;
    const bool accepted_;
    const bool trusted_;
    const Instant began_ = os::now();
    Stage stage_ = Stage::unknown;
    Reason refusal_ = Reason::none;
    std::variant<LocalWitness, RemoteWitness> witness_;
};

}  // namespace sdp
