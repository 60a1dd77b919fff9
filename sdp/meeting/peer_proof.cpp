// Claims and verdicts.
#include "sdp/meeting/peer_proof.h"

#include "sdp/runtime/limits.h"

namespace sdp {
namespace {

using transfer::Body;
using transfer::Mid;

// A claim's code. Its count is the range's first stamp, and its offset holds the age and the span.
constexpr std::uint8_t claims_accepted = 1;
constexpr std::uint8_t claims_stamp = 2;

// A stranger's stamp falls into so narrow a range once in 67 million times.
constexpr std::uint32_t widest_proving_span = 63;

// From Linux 7.0 a socket's stamps have an offset that is a keyed hash of its own four-tuple, and
// then only the socket that sent a SYN knows its stamp. Earlier kernels hash the addresses alone,
// which shows where both ends have one address: their clocks are then the same.
bool offsets_depend_on_ports(int fd, const tcp::FourTuple& ends, std::uint32_t syn_stamp,
                             std::uint32_t age) {
    constexpr std::uint64_t an_hour = 3'600'000;
    const std::optional<std::uint32_t> clock = stamp_clock(fd);
    if (!clock || ends.local.host != ends.remote.host) return false;
    return static_cast<std::uint32_t>(*clock - syn_stamp + an_hour) > age + 2 * an_hour;
}

std::variant<LocalWitness, RemoteWitness> witness_for(Path& met, bool accepted) {
    if (met.kind == FabricKind::shm)
        return LocalWitness{met.ends, std::move(met.candidate), !accepted};
    return RemoteWitness{!accepted};
}

}  // namespace

PeerProof::PeerProof(int fd, transfer::Endpoint& endpoint, Path& met, bool accepted, Syn& syn,
                     Experience* experience)
    : endpoint_{endpoint},
      syn_{syn},
      path_{met},
      experience_{experience},
      accepted_{accepted},
      // Whoever may listen on the address that we dialled could have had our bytes anyway.
      trusted_{met.trusted || (!accepted && !met.indirect)},
      witness_{witness_for(met, accepted)} {
    if (auto* local = std::get_if<LocalWitness>(&witness_); local && accepted && trusted_)
        local->let_candidate_lead();
    Body claim{.code = accepted ? claims_accepted : std::uint8_t{0}};
    if (const std::optional<StampRange> range = accepted ? std::nullopt : syn.sent_stamp(fd)) {
        claim = {.code = claims_stamp,
                 .count = range->first,
                 .offset = std::uint64_t{range->age} << 32U | range->span};
    }
    endpoint.give_evidence(Mid::claim, claim);
}

PeerProof::~PeerProof() {
    const auto* local = std::get_if<LocalWitness>(&witness_);
    // An indirect meeting always has a witness, and is priced with it.
    if (experience_ == nullptr || local == nullptr || path_.indirect) return;
    if (stage_ == Stage::proven || local->sends() > 0)
        experience_->note_proof(std::min(local->sends(), Experience::long_life),
                                stage_ == Stage::proven);
}

PeerProof::Verdict PeerProof::judge_syn(int fd, const Body& claim) {
    const bool mirrored = std::holds_alternative<LocalWitness>(witness_) && !path_.indirect;
    const std::optional<std::uint32_t> stamp = syn_.received_stamp(fd);
    if (!stamp || (claim.code & claims_stamp) == 0) {
        // A witness alone might take a quick relay for the peer. Within one namespace, only NAT
        // could have given that relay's connection the client's own four-tuple.
        const bool tracked = tcp::original_destination(fd, path_.ends).has_value();
        return mirrored && !tracked ? Verdict::plausible : Verdict::unproven;
    }
    const StampRange range{.first = claim.count,
                           .span = static_cast<std::uint32_t>(claim.offset),
                           .age = static_cast<std::uint32_t>(claim.offset >> 32U)};
    if (!range.holds(*stamp)) return Verdict::rewritten;
    const bool unique = mirrored && range.span <= widest_proving_span &&
                        offsets_depend_on_ports(fd, path_.ends, *stamp, range.age);
    return unique ? Verdict::proven : Verdict::plausible;
}

void PeerProof::accept(Verdict verdict) {
    if (stage_ == Stage::refused) return;
    if (verdict == Verdict::proven) {
        stage_ = Stage::proven;
    } else if (verdict == Verdict::plausible) {
        stage_ = std::max(stage_, Stage::plausible);
    } else {
        stage_ = Stage::refused;
        refusal_ = verdict == Verdict::rewritten ? Reason::rewritten : Reason::unproven;
    }
}

void PeerProof::pronounce(Verdict verdict) {
    endpoint_.give_evidence(Mid::verdict, {.code = static_cast<std::uint8_t>(verdict)});
    accept(verdict);
}

void PeerProof::advance(int fd) {
    if (const auto* remote = std::get_if<RemoteWitness>(&witness_)) remote->report(fd, endpoint_);
    if (stage_ == Stage::proven || stage_ == Stage::refused) return;
    const std::optional<Body> claim = endpoint_.take_evidence(Mid::claim);
    if (claim && stage_ == Stage::unknown) {
        if (((claim->code & claims_accepted) != 0) == accepted_) {
            pronounce(Verdict::unproven);
        } else if (accepted_) {
            pronounce(judge_syn(fd, *claim));
        }
    }
    if (stage_ == Stage::proven || (accepted_ && stage_ == Stage::unknown)) return;
    if (const std::optional<Body> heard = endpoint_.take_evidence(Mid::verdict)) {
        const auto verdict = static_cast<Verdict>(heard->code);
        if (verdict != Verdict::proven || trusted_) {
            accept(verdict);
        } else if (!accepted_) {
            // It may be anybody who has a socket of the right name, so only our witness counts.
            accept(Verdict::plausible);
        } else if (stage_ == Stage::plausible) {
            stage_ = Stage::vouched_for;
        }
    }
    if (stage_ == Stage::proven || stage_ == Stage::refused) return;
    const Witness& own =
        std::visit([](const auto& kind) -> const Witness& { return kind.witness(); }, witness_);
    if (own.refuted()) pronounce(Verdict::rewritten);
    if (own.convinced()) pronounce(Verdict::proven);
}

Reason PeerProof::last_word() {
    const std::optional<Body> heard = endpoint_.take_evidence(Mid::verdict);
    if (heard && stage_ != Stage::proven) accept(static_cast<Verdict>(heard->code));
    return refusal_;
}

stream::event::Permit PeerProof::permit() const {
    using stream::Licence;
    if (stage_ == Stage::proven) return {true, Licence::offload};
    const bool holds =
        stage_ == Stage::plausible && std::holds_alternative<RemoteWitness>(witness_);
    return {stage_ == Stage::vouched_for, holds ? Licence::hold : Licence::none};
}

bool PeerProof::holds_descriptor() const {
    const auto* local = std::get_if<LocalWitness>(&witness_);
    return local != nullptr && local->holds_descriptor();
}

Instant PeerProof::asked_at() const {
    // A connection that falls idle must not keep a descriptor that others are waiting for.
    if (!endpoint_.greeted() || holds_descriptor()) return began_;
    const auto* remote = std::get_if<RemoteWitness>(&witness_);
    return remote != nullptr ? remote->asked_at() : never;
}

Reason PeerProof::failure(Instant now) const {
    if (stage_ == Stage::proven || stage_ == Stage::refused) return refusal_;
    if (!endpoint_.greeted() && path_.abandoned()) return Reason::peer_left;
    if (asked_at() <= now - greeting_deadline) {
        if (!endpoint_.greeted()) return Reason::no_peer;
        return holds_descriptor() ? Reason::not_busy : Reason::unproven;
    }
    const auto* local = std::get_if<LocalWitness>(&witness_);
    return local != nullptr && local->exhausted() ? Reason::unproven : Reason::none;
}

}  // namespace sdp
