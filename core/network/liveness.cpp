#include "core/network/liveness.hpp"

#include "core/network/network.hpp"

namespace tl::network {
namespace {

// Silent rounds before each further step.
constexpr uint32_t kRoundsToAsk = 2;
constexpr uint32_t kRoundsToSearch = 3;

// Rounds before a first contact draws a warning. A peer without a service thread may just be computing.
constexpr uint32_t kRoundsToWarn = 10;
constexpr uint32_t kRoundsToWarnOfLatePeer = 120;

// A route that has missed more checks than this is no longer waited for.
constexpr uint16_t kMostMissedRounds = 2;

// More room than this is given back when nobody is watched, since idle peers may not cost it.
constexpr size_t kSpareWatches = 64;

constexpr unsigned kWitnessesPerRound = 4;
constexpr uint32_t kDistancesPerRound = 32;

// Enough to empty any completion queue that the library makes.
constexpr unsigned kPollsToDrain = 1024;

}  // namespace

void Liveness::watch(Route& route) noexcept {
    try {
        watched_.push_back(&route);
    } catch (const std::bad_alloc&) {
        return;  // the next frame tries again
    }
    route.watched = true;
    if (next_round_ == os::kNever) {
        next_round_ = network_.host().now() + kRound;
        network_.host().wake_at(next_round_);
    }
}

void Liveness::on_timer(Instant now) noexcept {
    if (now >= next_round_) {
        std::erase_if(watched_, [](Route* route) {
            route->watched = route->oldest != nullptr && !route->lost;
            return !route->watched;
        });
        if (watched_.empty() && watched_.capacity() > kSpareWatches) {
            watched_ = std::vector<Route*>();
        }
        // A loss calls the host, whose sends may lengthen the list.
        for (size_t index = 0, count = watched_.size(); index < count; ++index) {
            check(*watched_[index], now);
        }
        next_round_ = watched_.empty() ? os::kNever : now + kRound;
    }
    if (next_round_ != os::kNever) {
        network_.host().wake_at(next_round_);
    }
}

void Liveness::check(Route& route, Instant now) noexcept {
    const auto round = static_cast<uint16_t>(now.time_since_epoch() / kRound);
    if (route.lost || std::exchange(route.checked_round, round) == round) {
        return;
    }
    if (std::exchange(route.heard, false)) {
        route.silent_rounds = 0;
        return;
    }
    if (!route.knows_us && !has_warned_) {
        time_first_contact(route);
    }
    const Duration timeout = network_.host().settings().peer_timeout;
    if (route.silent_rounds * kRound >= timeout) {
        const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(timeout).count();
        network_.lose(
            route, Status::unreachable,
            concat("has been silent for ", seconds, " s, and so has its host (TRUNKLINE_PEER_TIMEOUT)"));
        return;
    }
    network_.send_control(route, {.kind = ControlKind::keepalive});
    if (++route.silent_rounds < kRoundsToAsk) {
        return;
    }
    ask_neighbours(route);
    if (route.silent_rounds >= kRoundsToSearch && network_.rail_of(route).connections() != nullptr) {
        network_.rail_of(route).connections()->probe(route);
    }
    if (route.address().host == network_.host().own_address().host) {
        look_for_myself(route);
    }
}

// Silent rounds would not do: a neighbour's word that the peer lives resets them, though no packet gets
// there.
void Liveness::time_first_contact(const Route& route) noexcept {
    const bool answers_late = route.address().answers_late != 0;
    FirstContact& contact = first_contacts_[answers_late ? 1 : 0];
    const Route* timed = contact.route;
    if (timed == nullptr || timed->knows_us || timed->lost ||
        static_cast<uint16_t>(route.checked_round - timed->checked_round) > kMostMissedRounds) {
        contact = {.route = &route};
    }
    const uint32_t rounds = answers_late ? kRoundsToWarnOfLatePeer : kRoundsToWarn;
    if (contact.route != &route || contact.rounds++ < rounds) {
        return;
    }
    contact = {};
    try {
        if (has_heard_from_port_of(route)) {
            return;
        }
        const RailDevice& device = network_.rail_of(route).device();
        LinkHost& host = network_.host();
        host.log().warn(
            route.address(), " has not answered in the first ", rounds * kRound / std::chrono::seconds(1),
            " s; it is at ", device.port_of(route.address()), ", and this rank at ",
            device.port_of(host.own_address()),
            ". Unless it is stopped or has ended, no packet passes between the two: choose ports of one "
            "fabric with TRUNKLINE_DEVICES, or of one IP subnet with TRUNKLINE_GID");
        has_warned_ = true;
    } catch (const std::bad_alloc&) {
        return;  // it is timed again
    }
}

bool Liveness::has_heard_from_port_of(const Route& route) const {
    const RailDevice& device = network_.rail_of(route).device();
    const std::string port = device.port_of(route.address());
    for (const Route& other : network_.routes()) {
        if (other.knows_us && other.address().host == route.address().host &&
            device.port_of(other.address()) == port) {
            return true;
        }
    }
    return false;
}

void Liveness::look_for_myself(Route& route) noexcept {
    const os::Life life = os::life_of(route.address().process);
    if (life == os::Life::dead) {
        // Its last frames may still be in the completion queue.
        unsigned polls = 0;
        while (polls < kPollsToDrain && network_.rail_of(route).device().poll()) {
            ++polls;
        }
    }
    believe(route, life);
}

// Takes the known ones in turn, since some of them may be dead or stopped as well.
void Liveness::ask_neighbours(Route& route) noexcept {
    auto& routes = network_.routes();
    unsigned asked = 0;
    for (size_t step = 0; step < routes.size() && asked < kWitnessesPerRound; ++step) {
        next_witness_ = (next_witness_ + 1) % routes.size();
        Route& witness = routes[next_witness_];
        if (&witness != &route && !witness.lost && witness.address().host == route.address().host) {
            ask(witness, route);
            ++asked;
        }
    }
    if (asked == 0 || route.silent_rounds >= kRoundsToSearch) {
        try {
            meet_a_neighbour(route);
        } catch (const std::bad_alloc&) {
            return;  // the next round tries again
        }
    }
}

// Launchers deal ranks to hosts in blocks or in turn, so the search goes outwards, further in each round.
void Liveness::meet_a_neighbour(Route& route) {
    LinkHost& host = network_.host();
    const int64_t centre = number(route.peer->rank);
    const int64_t rounds_to_cover = host.job_size() / kDistancesPerRound + 1;
    const int64_t first = (route.silent_rounds - kRoundsToAsk) / 2 % rounds_to_cover * kDistancesPerRound + 1;
    for (int64_t apart = first; apart < first + kDistancesPerRound; ++apart) {
        for (const int64_t candidate : {centre - apart, centre + apart}) {
            const auto rank = static_cast<Rank>(candidate);
            if (candidate < 0 || candidate >= host.job_size() || rank == host.own_address().rank) {
                continue;
            }
            const auto address = host.look_up(rank);
            std::string why_not;
            if (!address || address->host != route.address().host || !address->links.has_network() ||
                !network_.rail_to(*address).device().reaches(*address, why_not)) {
                continue;
            }
            Peer* peer = host.introduce(bytes_of(*address));
            if (peer == nullptr || peer->network_state != nullptr || peer->failure != Status::ok) {
                continue;
            }
            if (Route* witness = network_.route_to(*peer)) {
                ask(*witness, route);
            }
            return;
        }
    }
}

void Liveness::ask(Route& witness, const Route& subject) noexcept {
    network_.send_control(
        witness,
        {.kind = ControlKind::inquiry, .subject = subject.peer->rank, .process = subject.address().process});
}

void Liveness::believe(Route& subject, os::Life life) noexcept {
    if (life == os::Life::dead) {
        network_.lose(subject, Status::peer_gone, "has died");
    } else if (life == os::Life::alive) {
        subject.silent_rounds = 0;
    }
}

void Liveness::on_control(Route& from, const ControlMessage& control) noexcept {
    if (control.kind == ControlKind::keepalive) {
        network_.send_control(from, {.kind = ControlKind::keepalive_ack});
    } else if (control.kind == ControlKind::inquiry) {
        ControlMessage verdict = control;
        verdict.kind = ControlKind::verdict;
        verdict.life = os::life_of(control.process);
        network_.send_control(from, verdict);
    } else if (control.kind == ControlKind::verdict) {
        const Peer* peer = network_.host().find_peer(control.subject);
        if (peer != nullptr && peer->network_state != nullptr && peer->address.process == control.process &&
            peer->address.host == from.address().host) {
            believe(*static_cast<Route*>(peer->network_state), control.life);
        }
    }
}

}  // namespace tl::network
