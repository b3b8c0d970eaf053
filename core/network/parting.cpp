#include "core/network/parting.hpp"

#include <algorithm>

#include "core/network/network.hpp"

namespace tl::network {
namespace {

// The pause doubles up to the longest, so the rounds take about a quarter of a second in all.
constexpr unsigned kRounds = 12;
constexpr Duration kFirstPause = std::chrono::milliseconds(1);
constexpr Duration kLongestPause = std::chrono::milliseconds(32);

// Added for each peer that is told, since in a large job everybody says goodbye to everybody at once.
constexpr Duration kPausePerPeer = std::chrono::microseconds(50);

const char* refusal_text(Rebuff why) noexcept {
    if (why == Rebuff::restarted) {
        return "knows an earlier process as this rank; a restarted process needs a new job";
    }
    return why == Rebuff::wrong_key
               ? "refuses this endpoint, because their join keys differ (TRUNKLINE_JOIN_KEY)"
               : "has given this rank up: it was removed, or silent, or sent nonsense, or its connection "
                 "breaks";
}

}  // namespace

bool Parting::say_goodbye() noexcept {
    if (rounds_ == 0) {
        // Those whose goodbye came while frames to them were in flight are still waiting for its answer.
        for (Route& route : network_.routes()) {
            if (route.peer->failure == Status::peer_gone && !route.parted && !route.is_side) {
                bid_farewell(route);
            }
        }
        tell_all(network_.host().now());
    }
    const auto& routes = network_.routes();
    const auto is_awaited = [this](const Route* route) {
        return route != nullptr && !route->is_side && is_owed_goodbye(*route);
    };
    while (first_unanswered_ < routes.places() && !is_awaited(routes.at(first_unanswered_))) {
        ++first_unanswered_;
    }
    const bool all_told = first_unanswered_ == routes.places() && network_.controls_sent();
    return all_told || next_round_ == os::kNever;
}

void Parting::on_timer(Instant now) noexcept {
    if (now < next_round_) {
        if (next_round_ != os::kNever) {
            network_.host().wake_at(next_round_);
        }
    } else if (rounds_ < kRounds) {
        tell_all(now);
    } else {
        next_round_ = os::kNever;
    }
}

bool Parting::is_owed_goodbye(const Route& route) const noexcept {
    return route.peer->failure != Status::peer_gone && !route.main().parted &&
           route.peer->rank != network_.host().own_address().rank;
}

void Parting::tell(Route& route) noexcept {
    if (is_owed_goodbye(route)) {
        const ControlKind kind = route.lost ? ControlKind::forsaken : ControlKind::goodbye;
        network_.send_control(route, {.kind = kind, .end = route.main().next_out});
    }
}

void Parting::bid_farewell(Route& route) noexcept {
    route.main().parted = true;
    network_.send_control(route, {.kind = ControlKind::farewell});
}

void Parting::tell_all(Instant now) noexcept {
    Duration pause = std::min(kFirstPause * (1 << rounds_), kLongestPause);
    for (Route& route : network_.routes()) {
        if (!route.is_side && is_owed_goodbye(route)) {
            pause += kPausePerPeer;
            tell(route);
        }
    }
    next_round_ = now + pause;
    ++rounds_;
    network_.host().wake_at(next_round_);
}

void Parting::on_control(Route& way, const ControlMessage& control) noexcept {
    Route& from = way.main();
    if (control.kind == ControlKind::farewell) {
        from.parted = true;
        return;
    }
    if (control.kind == ControlKind::forsaken) {
        bid_farewell(way);
        // Its last frames may still be in shared memory, and that link then reports the end.
        if (from.peer->link_kind == LinkKind::shm && from.next_in == kFirstSequence) {
            network_.forget(*from.peer);
        } else {
            network_.lose_peer(from, Status::unreachable, refusal_text(static_cast<Rebuff>(control.weight)));
        }
        return;
    }
    if (!from.lost && from.next_in != control.end) {
        return;  // it has overtaken the last frames, and will come again
    }
    if (reports_end_of(from, network_.host().own_address())) {
        from.peer->has_closed = from.peer->has_closed || !from.lost;
        network_.lose_peer(from, Status::peer_gone, "has closed");
    }
    // The answer lets it destroy its pools, and a request that met one gone would break its neighbours'
    // trunk.
    if (!from.in_flight()) {
        bid_farewell(way);
    }
}

}  // namespace tl::network
