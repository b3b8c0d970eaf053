#include "core/network/sender_check.hpp"

#include "core/network/network.hpp"

namespace tl::network {

Peer* SenderCheck::find_sender(Rank sender, uint32_t token) const noexcept {
    return is_alias(sender) ? network_.route_table().find_guest(sender, token) : host_.find_peer(sender);
}

// Null, and counted as a stray, if it is refused. A packet for an earlier owner of this queue or port must
// not make a guest.
Peer* SenderCheck::introduce(const Origin& origin) noexcept {
    const std::optional<AddressHead> head = head_of(origin.address);
    if (head && (origin.sender != sender_name(*head, host_.own_address()) ||
                 (is_alias(origin.sender) && origin.token != token_towards(host_, *head)))) {
        ++host_.counters().strays_dropped;
        return nullptr;
    }
    return host_.introduce(origin.address);
}

Route* SenderCheck::route_from(Peer* peer, uint32_t token) noexcept {
    if (peer != nullptr) {
        auto* route = static_cast<Route*>(peer->network_state);
        if (route == nullptr && token == token_towards(host_, peer->address)) {
            route = network_.router().route_to(*peer);
        }
        if (route != nullptr && route->token == token) {
            route->heard = true;
            return route;
        }
    }
    ++host_.counters().strays_dropped;
    return nullptr;
}

Route* SenderCheck::main_route_of(const FrameHeader& header) noexcept {
    return route_from(find_sender(header.sender, header.token), header.token);
}

void SenderCheck::learn(Peer& peer, Bytes address) noexcept {
    const std::optional<AddressHead> head = head_of(address);
    if (!head || static_cast<int16_t>(head->revision - peer.address.revision) <= 0) {
        return;
    }
    try {
        peer.address = decode_address(address, host_.own_address(), host_.job_size());
    } catch (const std::exception&) {
        return;  // it is sent again for as long as this side shows that it lacks it
    }
    network_.failover().review(*static_cast<Route*>(peer.network_state));
}

Route* SenderCheck::identify(const Origin& origin) noexcept {
    if (network_.rails().find(origin.path.rail)->has_failed()) {
        return nullptr;
    }
    Peer* peer = origin.address.empty() ? find_sender(origin.sender, origin.token) : introduce(origin);
    if (peer == nullptr && !origin.address.empty()) {
        return nullptr;
    }
    Route* main = route_from(peer, origin.token);
    if (main == nullptr) {
        return nullptr;
    }
    learn(*peer, origin.address);
    if (main->awaits_address && !peer->address.is_sketch) {
        network_.router().on_first_address(*main);
    }
    const bool is_current = origin.generation == peer->address.generation_of(origin.path.far_port) &&
                            (origin.generation != 0 || origin.path.rail == kTcpRail);
    Route* route = is_current ? network_.router().route_on(*peer, origin.path) : nullptr;
    if (route != nullptr && origin.own_generation == host_.own_address().generation_of(origin.path.rail)) {
        route->knows_us = true;
        network_.answered(*route);
        return route;
    }
    if (route != nullptr) {
        network_.send_control(*route, {.kind = ControlKind::announcement});
    }
    ++host_.counters().strays_dropped;
    return nullptr;
}

// Endpoints of closed jobs meet only by accident, and say nothing to each other.
std::optional<Refused> SenderCheck::find_refused(uint32_t token, Bytes address) noexcept {
    try {
        const Address& own = host_.own_address();
        const Address sender = unpack(address);
        if (!is_admitted(sender, own, host_.job_size())) {
            return sender.circle != 0 && own.circle != 0 ? std::optional(Refused{sender, Rebuff::wrong_key})
                                                         : std::nullopt;
        }
        if (token != token_towards(host_, sender)) {
            return std::nullopt;
        }
        if (!own.shares_job_with(sender)) {
            return host_.has_freed(sender) ? std::optional(Refused{sender}) : std::nullopt;
        }
        const Peer* known = host_.find_peer(sender.rank);
        const bool is_restarted = known != nullptr && !known->address.is_same_endpoint(sender);
        return is_restarted ? std::optional(Refused{sender, Rebuff::restarted}) : std::nullopt;
    } catch (const std::exception&) {
        return std::nullopt;
    }
}

}  // namespace tl::network
