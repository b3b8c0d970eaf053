#include "core/network/router.hpp"

#include <algorithm>

#include "core/network/network.hpp"

namespace tl::network {

Route* Router::make_route(Peer& peer, Path path) noexcept {
    Route* route = routes_.add(peer, path, host_);
    if (route == nullptr) {
        return nullptr;
    }
    route->awaits_address = peer.address.is_sketch;
    route->lost = peer.failure != Status::ok;
    if (buffers_.is_overdrawn() && !route->is_side) {
        RetransmitBuffers::bar(*route);
    }
    choose_carrier(*route);
    if (route->awaits_address && !route->is_side) {
        network_.liveness().doubt(*route);
    }
    return route;
}

// With no frame in flight.
void Router::choose_carrier(Route& route) noexcept {
    const Rail& rail = rails_.of(route);
    const bool is_usable = !route.lost && !route.awaits_address;
    const bool can_connect = is_usable && rail.can_connect_to(route.address());
    const bool is_cold = is_usable && rail.has_datagrams_to(route.address()) &&
                         !(can_connect && rail.connections()->load(route));
    route.leaving = false;
    route.switching = false;
    route.carrier = is_cold ? rail.datagrams() : can_connect ? rail.connections() : nullptr;
    route.cold_frames = is_cold && can_connect ? kFramesToEarn : 0;
}

Route* Router::route_to(Peer& peer) noexcept {
    if (peer.network_state != nullptr) {
        return static_cast<Route*>(peer.network_state);
    }
    const Paths paths = rails_.paths_to(peer.address);
    if (paths.empty()) {
        const uint8_t rail = rails_.first().number();
        return make_route(peer, {rail, rail == kTcpRail ? kTcpRail : uint8_t{0}});
    }
    const Path* best =
        std::ranges::find_if(paths, [&](Path path) { return rails_.is_up(path, peer.address); });
    return make_route(peer, best == paths.end() ? *paths.begin() : *best);
}

Route* Router::route_on(Peer& peer, Path path) noexcept {
    if (route_to(peer) == nullptr) {
        return nullptr;
    }
    Route* route = routes_.find(peer, path);
    return route != nullptr ? route : make_route(peer, path);
}

void Router::on_first_address(Route& main) noexcept {
    routes_.for_each_side(*main.peer, [this](Route& side) {
        side.awaits_address = false;
        choose_carrier(side);
    });
    main.awaits_address = false;
    if (main.leaving) {
        return;
    }
    choose_carrier(main);
    network_.failover().review(main);
    if (main.carrier != nullptr) {
        carry_by(main, *main.carrier);
    }
    host_.try_again(*main.peer);
}

bool Router::is_on_connection(const Route& route) const noexcept {
    return route.leaving ? route.left_connection
                         : route.carrier != nullptr && route.carrier == rails_.of(route).connections();
}

bool Router::has_transfers(const Route& route) const noexcept {
    const ConnectedCarrier* connections = rails_.of(route).connections();
    return connections != nullptr && connections->has_transfers(route);
}

void Router::offer_frames(Route& route) const noexcept {
    const Rail& rail = rails_.of(route);
    if (!is_on_connection(route) && route.oldest != nullptr && !route.awaits_address &&
        rail.datagrams() != nullptr) {
        rail.datagrams()->send(route);
    } else if (route.carrier != nullptr && route.has_frame_for(route.carrier)) {
        route.carrier->send(route);
    }
}

void Router::nudge(Route& route) noexcept {
    if (!route.in_flight()) {
        offer_frames(route);
    }
    if (route.is_silent()) {
        host_.try_again(*route.peer);
    }
}

void Router::carry_by(Route& route, Carrier& carrier) noexcept {
    route.switching = false;
    route.carrier = &carrier;
    if (route.peer->link == &network_ && !route.is_side) {
        route.peer->link_kind = carrier.kind_for(route.address()).value_or(route.peer->link_kind);
    }
    if (route.has_frame_for(&carrier)) {
        carrier.send(route);
    }
}

void Router::connected(Route& route) noexcept {
    const Rail& rail = rails_.of(route);
    route.cold_frames = 0;
    if (route.lost || route.leaving || route.awaits_address) {
        return;
    }
    if (route.carrier == rail.connections() || !route.in_flight()) {
        carry_by(route, *rail.connections());
        return;
    }
    route.carrier = nullptr;
    route.switching = true;
    rail.datagrams()->hurry(route);
}

void Router::disconnected(Route& route) noexcept {
    const Rail& rail = rails_.of(route);
    // A lost route's frames on datagrams were rewound when it was forgotten.
    if (is_on_connection(route) || route.lost) {
        network_.rewind(route);
    }
    if (!route.lost && !route.leaving && !route.awaits_address && rail.has_datagrams_to(route.address())) {
        route.cold_frames = kFramesToEarn;
        carry_by(route, *rail.datagrams());
    }
}

void Router::hurry(Route& route) noexcept {
    const Rail& rail = rails_.of(route);
    if (rail.datagrams() != nullptr && route.in_flight() && !is_on_connection(route)) {
        rail.datagrams()->hurry(route);
    }
    if (rail.connections() != nullptr) {
        rail.connections()->hurry(route);
    }
}

void Router::leave(Route& main) noexcept {
    main.left_connection = is_on_connection(main);
    main.leaving = true;
    main.switching = false;
    main.carrier = nullptr;
    if (main.in_flight()) {
        hurry(main);
    }
}

void Router::withdraw(Route& route) noexcept {
    const Rail& rail = rails_.of(route);
    if (rail.datagrams() != nullptr && route.in_flight() && route.leaving && !route.left_connection) {
        rail.datagrams()->withdraw(route);
    }
    if (rail.connections() != nullptr) {
        rail.connections()->withdraw(route);
    }
}

void Router::hand_over(Route& main, Route& next, bool has_failed) noexcept {
    const bool is_waited_for = main.watched;
    if (&next != &main) {
        routes_.promote(next);
        // Its carriers then stop asking for a connection, until it answers again.
        main.trust = has_failed ? Trust::silent : main.trust;
        choose_carrier(main);
    }
    if (main.is_side && main.is_stale()) {
        retire(main);
    }
    choose_carrier(next);
    if (next.carrier != nullptr) {
        carry_by(next, *next.carrier);
    }
    if (is_waited_for) {
        network_.send_control(next, {.kind = ControlKind::announcement});
        network_.liveness().doubt(next);
    }
    host_.try_again(*next.peer);
}

void Router::start_anew(Route& route) noexcept {
    route.states = {};
    route.knows_us = false;
    route.trust = Trust::answers;
    choose_carrier(route);
    if (!route.is_side && route.carrier != nullptr) {
        carry_by(route, *route.carrier);
        host_.try_again(*route.peer);
    }
}

void Router::retire(Route& side) noexcept {
    routes_.retire(side);
    withdraw(side);
    let_go_of(side);
}

void Router::let_go_of(Route& route) noexcept {
    const Rail& rail = rails_.of(route);
    const bool is_on_datagrams = !is_on_connection(route);
    route.lost = true;
    route.leaving = false;
    route.switching = false;
    route.carrier = nullptr;
    route.cold_frames = 0;
    network_.drop_unsent(route);
    if (rail.datagrams() != nullptr) {
        rail.datagrams()->forget(route);
    }
    if (is_on_datagrams) {
        network_.rewind(route);
    }
    if (rail.connections() != nullptr) {
        rail.connections()->forget(route);
    }
}

}  // namespace tl::network
