#include "core/network/witnesses.hpp"

#include "core/network/network.hpp"

namespace tl::network {
namespace {

// What one round may cost.
constexpr size_t kRoutesPerRound = 4096;
constexpr uint32_t kSubjectsPerHost = 4;
constexpr uint32_t kSearchesPerRound = 8;
constexpr uint32_t kDistancesPerSearch = 32;

constexpr unsigned kMostWarnings = 8;

}  // namespace

Witnesses::SilentHost* Witnesses::host_of(const Route& route) noexcept {
    const auto found = hosts_.find(route.address().host);
    return found == hosts_.end() ? nullptr : &found->second;
}

void Witnesses::begin_round() noexcept {
    std::erase_if(hosts_, [](const auto& entry) { return !entry.second.is_silent; });
    for (auto& [name, host] : hosts_) {
        const bool was_asked = host.subjects != 0;
        host.witness = host.has_answered || !was_asked ? host.witness : nullptr;
        host.candidates = {};
        host.candidates_seen = 0;
        host.subjects = 0;
        host.rounds_to_search -= host.rounds_to_search != 0 ? 1 : 0;
        host.has_answered = false;
        host.is_silent = false;
    }
    if (hosts_.empty()) {
        warnings_ = 0;
    } else {
        draw_candidates();
    }
}

// At random, since some of them may be dead or stopped as well.
void Witnesses::draw_candidates() noexcept {
    auto& routes = network_.routes();
    for (size_t left = std::min(routes.places(), kRoutesPerRound); left != 0; --left) {
        Route* route = routes.at(next_candidate_++ % routes.places());
        const bool is_unfit =
            route == nullptr || route->lost || route->is_side || (route->is_silent() && route->watched);
        SilentHost* host = is_unfit ? nullptr : host_of(*route);
        if (host == nullptr) {
            continue;
        }
        const uint64_t draw = fingerprint(std::as_bytes(std::span(&next_candidate_, 1)));
        const size_t seen = host->candidates_seen++;
        const size_t place = seen < host->candidates.size() ? seen : draw % (seen + 1);
        if (place < host->candidates.size()) {
            host->candidates[place] = route;
        }
    }
}

void Witnesses::note_silence(const Route& route) noexcept {
    try {
        hosts_[route.address().host].is_silent = true;
    } catch (const std::bad_alloc&) {
        return;  // the next round tries again
    }
}

void Witnesses::ask_about(const Route& subject) noexcept {
    SilentHost* host = host_of(subject);
    if (host == nullptr) {
        return;
    }
    const bool is_among_the_first = host->subjects++ < kSubjectsPerHost;
    if (host->witness != nullptr && host->witness != &subject) {
        ask(host->witness, subject);
        return;
    }
    if (!is_among_the_first) {
        return;
    }
    for (Route* candidate : host->candidates) {
        ask(candidate, subject);
    }
    const bool has_tried_the_known =
        host->candidates_seen == 0 || host->searches != 0 || subject.silent_rounds > 2;
    if (host->rounds_to_search == 0 && !subject.is_to_guest() && has_tried_the_known) {
        host->rounds_to_search = 1 + static_cast<uint32_t>(hosts_.size()) / kSearchesPerRound;
        try {
            ask(meet_a_neighbour(subject, host->searches++), subject);
        } catch (const std::bad_alloc&) {
            return;  // a later round tries again
        }
    }
}

// Launchers deal ranks to hosts in blocks or in turn, so the search goes outwards. It covers each stretch
// twice, because the first look-up of an address may only send for it.
Route* Witnesses::meet_a_neighbour(const Route& subject, uint32_t search) {
    LinkHost& host = network_.host();
    const int64_t centre = number(subject.peer->rank);
    const int64_t stretches = host.job_size() / kDistancesPerSearch + 1;
    const int64_t first = search / 2 % stretches * kDistancesPerSearch + 1;
    for (int64_t apart = first; apart < first + kDistancesPerSearch; ++apart) {
        for (const int64_t candidate : {centre - apart, centre + apart}) {
            const auto rank = static_cast<Rank>(candidate);
            if (candidate < 0 || candidate >= host.job_size() || rank == host.own_address().rank) {
                continue;
            }
            const auto address = host.look_up(rank);
            if (!address || address->host != subject.address().host ||
                network_.rails().paths_to(*address).empty()) {
                continue;
            }
            Peer* peer = host.introduce(pack(*address).bytes());
            if (peer != nullptr && peer->network_state == nullptr && peer->failure == Status::ok) {
                return network_.router().route_to(*peer);
            }
        }
    }
    return nullptr;
}

void Witnesses::ask(Route* witness, const Route& subject) noexcept {
    if (witness != nullptr && witness != &subject && !witness->lost) {
        network_.send_control(witness->main(), {.kind = ControlKind::inquiry,
                                                .subject = subject.peer->rank,
                                                .process = subject.address().process});
    }
}

void Witnesses::on_verdict(Route& from) noexcept {
    if (SilentHost* host = host_of(from)) {
        host->witness = &from;
        host->has_answered = true;
    }
}

void Witnesses::drop_peers() noexcept {
    const auto is_going = [](const Route* route) { return route != nullptr && route->is_going(); };
    for (auto& [name, host] : hosts_) {
        host.witness = is_going(host.witness) ? nullptr : host.witness;
        std::ranges::replace_if(host.candidates, is_going, nullptr);
    }
}

bool Witnesses::is_worth_a_warning(const Route& route) noexcept {
    SilentHost* host = host_of(route);
    return host != nullptr && !std::exchange(host->has_warned, true) && warnings_++ < kMostWarnings;
}

}  // namespace tl::network
