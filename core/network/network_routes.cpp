// The life of a route: its making, the choice of its carrier, and its end.
#include "core/network/network.hpp"

namespace tl::network {

Network::Network(LinkHost& host, std::unique_ptr<RailDevice> fabric, const RetransmitSizes& retransmit,
                 uint32_t eager_buffers, const LinkTraits& traits)
    : Link(traits),
      host_(host),
      peers_(host.peers_by_rank()),
      fabric_(std::move(fabric)),
      buffers_(*fabric_, retransmit),
      borrowed_(host, *fabric_, eager_buffers),
      lent_(host.counters(), *fabric_, eager_buffers),
      liveness_(*this),
      parting_(*this) {}

Network::~Network() = default;

void Network::attach(std::unique_ptr<Carrier> datagrams,
                     std::unique_ptr<ConnectedCarrier> connections) noexcept {
    datagrams_ = std::move(datagrams);
    connections_ = std::move(connections);
}

Route* Network::route_to(Peer& peer) noexcept {
    if (peer.network_state == nullptr) {
        try {
            peer.network_state = &routes_.add();
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
        own_rank_ = host_.own_address().rank;
        Route& route = *static_cast<Route*>(peer.network_state);
        route.peer = &peer;
        route.token = token_between(host_.job_key(), host_.own_address(), peer.address);
        route.lost = peer.failure != Status::ok;
        if (!route.lost && has_datagrams_to(route)) {
            route.carrier = datagrams_.get();
            route.cold_frames = can_connect_to(peer.address) ? kFramesToEarn : 0;
        } else if (!route.lost && can_connect_to(peer.address)) {
            route.carrier = connections_.get();
        }
    }
    return static_cast<Route*>(peer.network_state);
}

Route* Network::identify(Rank sender, uint32_t token, Bytes address) noexcept {
    Peer* peer = address.empty() ? host_.find_peer(sender) : host_.introduce(address);
    if (peer == nullptr && !address.empty()) {
        return nullptr;  // the host has counted it
    }
    if (peer != nullptr && peer->rank == sender) {
        auto* route = static_cast<Route*>(peer->network_state);
        if (route == nullptr && token == token_between(host_.job_key(), host_.own_address(), peer->address)) {
            route = route_to(*peer);
        }
        if (route != nullptr && route->token == token) {
            route->heard = true;
            route->knows_us = true;
            return route;
        }
    }
    ++host_.counters().strays_dropped;
    return nullptr;
}

bool Network::has_datagrams_to(const Route& route) const noexcept {
    return datagrams_ != nullptr && datagrams_->kind_for(route.address()).has_value();
}

bool Network::can_connect_to(const Address& address) const noexcept {
    return connections_ != nullptr && connections_->kind_for(address).has_value();
}

bool Network::reach(Peer& peer, std::string& why_not) {
    const bool by_datagram = datagrams_ != nullptr && datagrams_->kind_for(peer.address).has_value();
    if (!by_datagram && !can_connect_to(peer.address)) {
        why_not = concat("there is no network link in common: it offers ", peer.address.links,
                         " and this rank ", host_.own_address().links);
        return false;
    }
    if (has_failed()) {
        why_not = concat("it ", failure_text());
        return false;
    }
    if (!fabric_->reaches(peer.address, why_not)) {
        return false;
    }
    Route* route = route_to(peer);
    if (route == nullptr) {
        throw std::bad_alloc();
    }
    route->relied_on = true;
    peer.eager_limit = kEagerLimit;
    const Carrier* carrier = route->carrier != nullptr ? route->carrier : connections_.get();
    peer.link_kind =
        carrier == nullptr ? LinkKind::ud : carrier->kind_for(peer.address).value_or(LinkKind::ud);
    return true;
}

void Network::carry_by(Route& route, Carrier& link) noexcept {
    route.switching = false;
    route.carrier = &link;
    if (route.peer->link == this) {
        route.peer->link_kind = link.kind_for(route.address()).value_or(route.peer->link_kind);
    }
    if (route.unsent != nullptr) {
        link.send(route);
    }
}

void Network::connected(Route& route) noexcept {
    route.cold_frames = 0;
    if (route.lost) {
        return;
    }
    if (route.carrier == connections_.get() || !route.in_flight()) {
        carry_by(route, *connections_);
        return;
    }
    route.carrier = nullptr;
    route.switching = true;
    datagrams_->hurry(route);
}

void Network::disconnected(Route& route) noexcept {
    // A lost route's frames on datagrams were rewound when it was forgotten.
    if (route.carrier == connections_.get() || route.lost) {
        rewind(route);
    }
    if (!route.lost && has_datagrams_to(route)) {
        route.cold_frames = kFramesToEarn;
        carry_by(route, *datagrams_);
    }
}

void Network::hurry(Route& route) noexcept {
    if (datagrams_ != nullptr && route.in_flight() && route.carrier != connections_.get()) {
        datagrams_->hurry(route);
    }
    if (connections_ != nullptr) {
        connections_->hurry(route);
    }
}

Started Network::start(Peer& peer, const Transfer& transfer) noexcept {
    auto* route = static_cast<Route*>(peer.network_state);
    if (!can_connect_to(peer.address)) {
        return Started::unavailable;
    }
    if (std::string why_not; route == nullptr && fabric_->reaches(peer.address, why_not)) {
        route = route_to(peer);
    }
    return route == nullptr || route->lost ? Started::unavailable : connections_->start(*route, transfer);
}

std::optional<Pin> Network::pin(const Peer* peer, std::span<std::byte> memory, PinUse use) noexcept {
    if (connections_ == nullptr || (peer != nullptr && !can_connect_to(peer->address))) {
        return std::nullopt;
    }
    return fabric_->pin(memory, use);
}

void Network::unpin(Pin pin) noexcept {
    fabric_->unpin(pin);
}

void Network::on_control(Route& from, const ControlMessage& control) noexcept {
    if (control.is_parting()) {
        parting_.on_control(from, control);
    } else if (from.lost) {
        parting_.tell(from);
    } else if (control.is_liveness()) {
        liveness_.on_control(from, control);
    } else if (control.kind == ControlKind::borrow || control.kind == ControlKind::give_back) {
        lent_.on_control(from, control);
    } else if (!control.is_handshake()) {
        borrowed_.on_control(from, control);
    } else if (connections_ != nullptr) {
        connections_->on_handshake(from, control);
    }
}

void Network::on_timer(Instant now) noexcept {
    if (datagrams_ != nullptr) {
        datagrams_->on_timer(now);
    }
    if (connections_ != nullptr) {
        connections_->on_timer(now);
    }
    liveness_.on_timer(now);
    parting_.on_timer(now);
    // Burying a connection reads the device's events too.
    lose_all_if_failed();
}

void Network::on_event() noexcept {
    fabric_->on_event();
    if (connections_ != nullptr) {
        connections_->on_event();
    }
    lose_all_if_failed();
}

void Network::lose_all_if_failed() noexcept {
    if (has_failed()) {
        for (Route& route : routes_) {
            lose(route, Status::unreachable, failure_text());
        }
    }
}

std::string Network::failure_text() const {
    return concat("is cut off, because this rank's adapter has failed (", fabric_->failure(), ")");
}

bool Network::arm() noexcept {
    return deferred_ == 0 && fabric_->arm();
}

void Network::check(Peer& peer, Instant now) noexcept {
    if (Route* route = route_to(peer); route != nullptr && has_failed()) {
        lose(*route, Status::unreachable, failure_text());
    } else if (route != nullptr) {
        liveness_.check(*route, now);
    }
}

void Network::lose(Route& route, Status status, std::string_view why) noexcept {
    if (route.lost) {
        return;
    }
    if (status == Status::unreachable) {
        const Address& own = host_.own_address();
        host_.peer_lost(*route.peer, status,
                        concat(why, "; it is at ", fabric_->port_of(route.address()), ", and this is ", own,
                               " at ", fabric_->port_of(own)));
    } else {
        host_.peer_lost(*route.peer, status, why);
    }
    forget(*route.peer);
}

void Network::forget(Peer& peer) noexcept {
    auto* route = static_cast<Route*>(peer.network_state);
    if (route == nullptr || route->lost) {
        return;
    }
    const bool is_on_datagrams = route->carrier != connections_.get() || connections_ == nullptr;
    route->lost = true;
    route->switching = false;
    route->carrier = nullptr;
    route->cold_frames = 0;
    early_.drop(*route);
    lent_.forget(*route);
    drop_unsent(*route);
    if (datagrams_ != nullptr) {
        datagrams_->forget(*route);
    }
    if (is_on_datagrams) {
        rewind(*route);
    }
    if (connections_ != nullptr) {
        connections_->forget(*route);
    }
    parting_.tell(*route);
}

bool Network::close() noexcept {
    if (has_failed()) {
        return true;
    }
    if (!buffers_.empty() || borrowed_.retains_frames()) {
        if (!std::exchange(closing_, true)) {
            for (Route& route : routes_) {
                if (route.in_flight()) {
                    hurry(route);
                }
            }
        }
        return false;
    }
    return parting_.say_goodbye();
}

std::string Network::waits_for(const Peer& peer) const {
    const auto* route = static_cast<const Route*>(peer.network_state);
    if (route == nullptr || route->lost) {
        return {};
    }
    if (route->switching) {
        return "an acknowledgement, before it changes to its connection";
    }
    std::string reason = route->carrier == nullptr ? std::string() : route->carrier->waits_for(*route);
    if (reason.empty() && connections_ != nullptr) {
        reason = connections_->waits_for(*route);
    }
    return reason;
}

std::string Network::describe() const {
    return fabric_->describe();
}

}  // namespace tl::network
