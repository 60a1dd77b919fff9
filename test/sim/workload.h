// Connections to one service, in simulated time, with the product's own schedules and experience.
#pragma once

#include <array>
#include <cstdint>

#include "sdp/meeting/schedule.h"

namespace sdp::sim {

class Workload {
public:
    enum class Client : std::uint8_t { lasting, new_process, plain };

    struct Outcome {
        std::uint64_t calls_on_tcp = 0;
        bool offloaded = false;
        bool anyone_met = false;
        double cost = 0;  // in calls on TCP
    };

    // So many of each end's sends pass a witness before a connection offloads.
    explicit Workload(std::uint32_t witnessed_sends = 0) : witnessed_sends_{witnessed_sends} {}

    // Each end makes `calls` calls, which move `bytes_per_call` each.
    Outcome connect(Client client, std::uint64_t calls, std::uint64_t bytes_per_call = 64) {
        Experience blank;
        std::array<End, 2> ends;
        ends[0].schedule.begin(client == Client::lasting ? clients_ : blank, false);
        ends[1].schedule.begin(servers_, true);
        if (client == Client::plain) ends[0].schedule.end();

        Outcome outcome;
        while (outcome.calls_on_tcp < calls && !(ends[0].meets && ends[1].meets)) {
            ++outcome.calls_on_tcp;
            outcome.cost += call(ends[0], ends[1], bytes_per_call);
            outcome.cost += call(ends[1], ends[0], bytes_per_call);
        }
        outcome.anyone_met = ends[0].meets || ends[1].meets;
        outcome.offloaded = ends[0].meets && ends[1].meets;

        const std::uint64_t left = calls - outcome.calls_on_tcp;
        const auto witnessed =
            static_cast<std::uint32_t>(std::min<std::uint64_t>(witnessed_sends_, left / 2));
        auto answer = Experience::Answer::none;
        if (outcome.offloaded) {
            const bool kept = client == Client::lasting && std::exchange(has_segment_, true);
            answer =
                kept ? Experience::Answer::in_kept_segment : Experience::Answer::in_new_segment;
            outcome.cost += (kept ? kept_offload : new_offload) +
                            offloaded_call * static_cast<double>(left) + witnessed_send * witnessed;
            for (Experience* each : {client == Client::lasting ? &clients_ : &blank, &servers_})
                each->note_proof(witnessed, witnessed == witnessed_sends_);
        }
        for (End& end : ends) {
            if (end.meets) end.schedule.tell_answer(answer);
            end.schedule.tell_life({left + left * bytes_per_call / Experience::bytes_per_call,
                                    calls * bytes_per_call, 0});
        }
        return outcome;
    }

    // The ratio to TCP's rate.
    double speed(Client client, std::uint64_t calls, unsigned connections) {
        double cost = 0;
        for (unsigned i = 0; i < connections; ++i) cost += set_up + connect(client, calls).cost;
        return (set_up + static_cast<double>(calls)) * connections / cost;
    }

private:
    // About as they are on one core, where an offload gains least.
    static constexpr double set_up = 9, offloaded_call = 0.3, look = 0.8, meeting = 2;
    static constexpr double kept_offload = 24, new_offload = 140, witnessed_send = 7;

    struct End {
        Schedule schedule;
        bool meets = false;
    };

    // As sdp/socket/meet.cpp does it. Returns this end's half of the cost.
    static double call(End& end, const End& other, std::uint64_t bytes) {
        double cost = 0.5;
        end.schedule.count_call();
        end.schedule.count_bytes(bytes);
        if (end.meets || !end.schedule.due()) return cost;
        if (end.schedule.only_follows()) {
            cost += look;
            other.meets ? end.schedule.join() : end.schedule.look_later();
        }
        end.meets = !end.schedule.only_follows();
        return cost + (end.meets ? meeting : 0);
    }

    std::uint32_t witnessed_sends_;
    Experience clients_, servers_;
    bool has_segment_ = false;
};

}  // namespace sdp::sim
