// Witnessing the application's sends on one host, where the kernel shows the candidate's counters.
#pragma once

#include <memory>

#include "sdp/meeting/candidate.h"
#include "sdp/meeting/witness.h"

namespace sdp {

class LocalWitness {
public:
    // Without `candidate`, it watches the socket that mirrors `ends`.
    LocalWitness(const tcp::FourTuple& ends, std::unique_ptr<Candidate> candidate,
                 bool we_connected)
        : ends_{candidate ? candidate->ends : ends},
          candidate_{std::move(candidate)},
          we_connected_{we_connected} {}

    // One witness is enough where the candidate's word is taken. So for a while this one rests, as
    // long as the candidate sends at least as often. Only one of the two may do so.
    void let_candidate_lead() { turns_to_leave_ = 2 * Witness::bits_needed; }

    // As tcp::send. It adds some microseconds, and never splits what TCP would deliver whole.
    long send(int fd, const IoCursor& bytes, std::size_t most, int flags);
    [[nodiscard]] const Witness& witness() const { return witness_; }
    [[nodiscard]] std::uint32_t sends() const { return sends_; }
    [[nodiscard]] bool exhausted() const { return rounds_ >= most_rounds; }
    [[nodiscard]] bool holds_descriptor() const { return lent_probe() >= 0; }

private:
    static constexpr unsigned most_rounds = 4096;

    [[nodiscard]] int lent_probe() const { return candidate_ ? candidate_->probe.get() : -1; }
    bool leaves_it_to_candidate(int fd);
    bool look(int fd, const OtherEndProbe& probe, tcp::Outflow& own);
    long send_at_random_time(int fd, tcp::Outflow own, const IoCursor& bytes, std::size_t most,
                             int flags);
    std::size_t send_random_segments(int fd, const tcp::Outflow& own, IoCursor bytes,
                                     std::size_t most);

    tcp::FourTuple ends_;
    std::unique_ptr<Candidate> candidate_;
    bool we_connected_;
    std::uint32_t sends_ = 0;
    unsigned rounds_ = 0;
    unsigned turns_to_leave_ = 0;
    std::uint64_t received_ = 0;  // at the last send
    Duration round_time_{};
    std::uint64_t next_cut_ = 0;
    Witness witness_;
};

}  // namespace sdp
