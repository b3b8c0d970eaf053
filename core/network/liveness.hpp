// Tells a dead peer from a slow one. A silent peer gets a keepalive; if it stays silent, other endpoints of
// its host are asked whether its process lives; if they too say nothing, it is unreachable after the peer
// timeout.
//
// Silence is counted in rounds of checks and not read off the clock, so time for which this endpoint itself
// was stopped is held against nobody.
//
// A peer that has never answered is more likely out of reach than slow, so the first such draws a warning.
#pragma once

#include <array>
#include <vector>

#include "core/network/route.hpp"

namespace tl::network {

class Network;

class Liveness {
public:
    static constexpr Duration kRound = std::chrono::milliseconds(500);

    explicit Liveness(Network& network) : network_(network) {}

    // Checks the route every round, for as long as it has frames.
    void watch(Route& route) noexcept;

    void check(Route& route, Instant now) noexcept;
    void on_timer(Instant now) noexcept;

    // A keepalive, an inquiry or a verdict.
    void on_control(Route& from, const ControlMessage& control) noexcept;

private:
    // One peer at a time is timed, which is enough for one warning and costs the others no memory.
    struct FirstContact {
        const Route* route = nullptr;
        uint32_t rounds = 0;
    };

    void time_first_contact(const Route& route) noexcept;
    bool has_heard_from_port_of(const Route& route) const;
    void look_for_myself(Route& route) noexcept;
    void ask_neighbours(Route& route) noexcept;
    void meet_a_neighbour(Route& route);
    void ask(Route& witness, const Route& subject) noexcept;
    void believe(Route& subject, os::Life life) noexcept;

    Network& network_;
    std::vector<Route*> watched_;
    Instant next_round_ = os::kNever;
    size_t next_witness_ = 0;
    std::array<FirstContact, 2> first_contacts_;  // the second for peers that answer late
    bool has_warned_ = false;
};

}  // namespace tl::network
