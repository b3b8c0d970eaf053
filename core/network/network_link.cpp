// The network's assembly, and its side of Link apart from frames: it hands each call to the part that acts.
#include <algorithm>

#include "core/network/network.hpp"

namespace tl::network {

Network::Network(LinkHost& host, Address& own, NetworkPlan plan)
    : Link(plan.traits),
      host_(host),
      peers_(host.peers_by_rank()),
      memory_(&rails_),
      rails_(own),
      buffers_(memory_, plan.retransmit),
      spill_(*this, host, buffers_),
      borrowed_(host, rails_, memory_, plan.eager_buffers),
      lent_(host.counters(), rails_, plan.eager_buffers),
      liveness_(*this, host),
      parting_(*this),
      pins_(rails_, own),
      striping_(*this, pins_),
      failover_(*this, host, plan.eager_buffers == 0),
      keeper_(*this, host, own, plan.eager_buffers == 0 ? std::move(plan.reopen) : nullptr),
      router_(*this, host, routes_, rails_, buffers_),
      senders_(*this, host) {}

Network::~Network() = default;

void Network::add_rail(std::unique_ptr<Rail> rail) {
    if (!memory_.show_to(rail->device())) {
        throw Error(Status::no_resource,
                    "cannot pin memory for frames; check the memlock limit ('ulimit -l')");
    }
    rails_.set(std::move(rail));
}

bool Network::reach(Peer& peer, std::string& why_not) {
    if (rails_.paths_to(peer.address).empty()) {
        why_not = rails_.obstacles_to(peer.address);
        return false;
    }
    Route* route = router_.route_to(peer);
    if (route == nullptr) {
        throw std::bad_alloc();
    }
    if (route->lost && peer.failure == Status::ok) {
        why_not = "it has given this rank up";
        return false;
    }
    route->relied_on = true;
    peer.eager_limit = kEagerLimit;
    const Carrier* carrier = route->carrier != nullptr ? route->carrier : rail_of(*route).connections();
    peer.link_kind =
        carrier == nullptr ? LinkKind::ud : carrier->kind_for(peer.address).value_or(LinkKind::ud);
    return true;
}

Started Network::start(Peer& peer, Transfer& transfer) noexcept {
    auto* route = static_cast<Route*>(peer.network_state);
    if (route == nullptr && !rails_.paths_to(peer.address).empty()) {
        route = router_.route_to(peer);
    }
    if (route == nullptr || route->lost) {
        return Started::unavailable;
    }
    // Nothing would end the wait of an atomic that this endpoint runs for a peer.
    if (route->peer->rank == host_.own_address().rank && !rails_.is_up(route->path, host_.own_address())) {
        return Started::unavailable;
    }
    // A neighbour's frames go by another link, so nothing else would keep asking it for an answer.
    if (route->trust != Trust::answers) [[unlikely]] {
        liveness_.await(*route);
    }
    return route->leaving || route->awaits_address ? Started::later : striping_.start(*route, transfer);
}

PinOutlook Network::outlook(Bytes memory, PinUse use) noexcept {
    const Address& own = host_.own_address();
    if (own.port_count == 0) {
        return PinOutlook::fresh;  // on TCP a rendezvous never gets cheaper
    }
    const int port = std::countr_one(own.ports_down);
    return port < own.port_count ? rails_.find(port)->device().outlook(memory, use) : PinOutlook::cached;
}

std::optional<Pin> Network::pin(const Peer* peer, std::span<std::byte> memory, PinUse use) noexcept {
    if (peer == nullptr) {
        return striping_.pin_region(memory, use);
    }
    auto* route = static_cast<Route*>(peer->network_state);
    return route == nullptr ? std::nullopt : striping_.pin(*route, memory, use);
}

bool Network::runs_atomics_on(const RemoteKeys& keys) const noexcept {
    return keys.key_for(0, host_.own_address().generation_of(0)) && rails_.first().device().has_atomics();
}

void Network::send_control(Route& route, ControlMessage control) const noexcept {
    if (control.kind == ControlKind::keepalive || control.kind == ControlKind::keepalive_ack) {
        control.weight = 1;
        control.epoch = route.awaits_address ? Address::kNoRevision : route.address().revision;
        control.end = route.main().first_retained();
    }
    rail_of(route).device().send_control(route, control);
}

bool Network::controls_sent() const noexcept {
    return rails_.all([](const Rail& rail) { return rail.has_failed() || rail.device().controls_sent(); });
}

void Network::on_control(Route& from, const ControlMessage& control) noexcept {
    const Rail& rail = rail_of(from);
    if (control.is_parting()) {
        parting_.on_control(from, control);
    } else if (from.lost) {
        parting_.tell(from);
    } else if (control.is_liveness()) {
        liveness_.on_control(from, control);
    } else if (from.awaits_address) {
        liveness_.doubt(from.main());  // it is repeated
    } else if (control.is_handshake()) {
        if (rail.connections() != nullptr) {
            rail.connections()->on_handshake(from, control);
        }
    } else if (from.is_side) {
        return;  // eager buffers are for main routes
    } else if (control.kind == ControlKind::borrow || control.kind == ControlKind::give_back) {
        lent_.on_control(from, control);
    } else {
        borrowed_.on_control(from, control);
    }
}

void Network::answered(Route& route) noexcept {
    route.carries = true;
    if ((route.trust != Trust::answers || RetransmitBuffers::is_barred(route)) && !route.lost) [[unlikely]] {
        resume(route);
    }
}

[[gnu::noinline]] void Network::resume(Route& route) noexcept {
    const Trust before = route.trust;
    route.trust = Trust::answers;
    if (RetransmitBuffers::is_barred(route) && !spill_.on_answer(route)) {
        route.trust = Trust::silent;  // so that it is asked again
        return;
    }
    if (before == Trust::silent) {
        router_.offer_frames(route);
        host_.try_again(*route.peer);
    }
    if (ConnectedCarrier* connections = rail_of(route).connections(); connections != nullptr) {
        connections->resume(route);
    }
}

void Network::on_timer(Instant now) noexcept {
    rails_.for_each([now](Rail& rail) { rail.on_timer(now); });
    spill_.on_timer(now);
    liveness_.on_timer(now);
    parting_.on_timer(now);
    // Burying a connection reads the device's events too.
    keeper_.look();
    failover_.on_timer(now);
    keeper_.on_timer(now);
}

void Network::on_event() noexcept {
    rails_.for_each([](Rail& rail) { rail.on_event(); });
    keeper_.look();
}

bool Network::arm() noexcept {
    return rails_.all(&Rail::arm);
}

void Network::check(Peer& peer, Instant /*now*/) noexcept {
    if (Route* route = router_.route_to(peer)) {
        liveness_.await(*route);
    }
}

// While its adapter answers, transfers can go on without its process.
bool Network::sets_aside(Peer& peer) noexcept {
    auto* route = static_cast<Route*>(peer.network_state);
    if (route == nullptr || !route->is_silent() || route->heard || route->carries) {
        return false;
    }
    liveness_.await(*route);
    return true;
}

// A refusal on a side route may come from a firewall, so it counts only for a peer that shows no sign of
// life.
void Network::lose(Route& route, Status status, std::string_view why) noexcept {
    if (route.lost) {
        return;
    }
    Route& main = route.main();
    const bool may_be_the_path =
        status == Status::unreachable ||
        (status == Status::peer_gone && route.is_side && (!main.is_silent() || main.silent_rounds == 0));
    if (!may_be_the_path || !failover_.on_failure(route, why)) {
        lose_peer(main, status, why);
    }
}

void Network::lose_peer(Route& main, Status status, std::string_view why) noexcept {
    if (main.lost) {
        return;
    }
    std::string with_ports;
    try {
        const RailDevice& device = rail_of(main).device();
        const Address& own = host_.own_address();
        if (status == Status::unreachable) {
            with_ports = concat(why, "; it is at ", device.port_of(main.address(), main.path.far_port),
                                ", and this is ", own, " at ", device.port_of(own, main.path.rail));
        }
    } catch (const std::bad_alloc&) {
        with_ports.clear();
    }
    host_.peer_lost(*main.peer, status, with_ports.empty() ? why : with_ports);
    forget(*main.peer);
}

void Network::forget(Peer& peer) noexcept {
    auto* main = static_cast<Route*>(peer.network_state);
    if (main == nullptr || main->lost) {
        return;
    }
    early_.drop(*main);
    lent_.forget(*main);
    router_.let_go_of(*main);
    routes_.for_each_side(peer, [this](Route& side) { router_.let_go_of(side); });
    parting_.tell(*main);
}

void Network::hold_peers() noexcept {
    for (const Route& route : routes()) {
        if (route.is_going() && (route.oldest != nullptr || router_.has_transfers(route))) {
            route.peer->hold();
        }
    }
    borrowed_.hold_peers();
    rails_.for_each([](Rail& rail) { rail.hold_peers(); });
}

void Network::drop_peers() noexcept {
    rails_.for_each([](Rail& rail) { rail.drop_peers(); });
    spill_.drop_peers();
    liveness_.drop_peers();
    failover_.drop_peers();
    routes_.drop_peers();
}

bool Network::close() noexcept {
    if (rails_.all([this](const Rail& rail) { return keeper_.is_gone(rail.number()); })) {
        return true;
    }
    if (!buffers_.empty() || borrowed_.retains_frames()) {
        if (!std::exchange(closing_, true)) {
            for (Route& route : routes()) {
                if (route.in_flight()) {
                    router_.hurry(route);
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
    if (route->awaits_address) {
        return route->oldest != nullptr ? "a first answer" : "";
    }
    if (route->leaving) {
        return "a change of path";
    }
    if (route->switching) {
        return "an acknowledgement, before it changes to its connection";
    }
    if (RetransmitBuffers::is_barred(*route) && route->trust != Trust::answers) {
        return "an answer, before it gets a retransmit buffer";
    }
    std::string reason = route->carrier == nullptr ? std::string() : route->carrier->waits_for(*route);
    if (const ConnectedCarrier* connections = rail_of(*route).connections();
        reason.empty() && connections != nullptr) {
        reason = connections->waits_for(*route);
    }
    return reason;
}

std::string Network::describe() const {
    std::string text;
    rails_.for_each([&](const Rail& rail) { text += rail.device().describe(); });
    return text;
}

}  // namespace tl::network
