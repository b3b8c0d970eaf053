// From rdma_cm's events to an open connection. When two requests cross, the lower rank's wins.
#include "links/iwarp/cm_switchboard.hpp"

namespace tl::iwarp {
namespace {

// A listener whose backlog is full refuses in the same way as one that is gone.
constexpr uint8_t kRefusalsToBelieve = 5;

verbs::PortAddress port_of(const Route& route) noexcept {
    return srq::NetworkAddress::of(route).port;
}

}  // namespace

void CmSwitchboard::read_events() noexcept {
    while (auto event = channel_.next_event()) {
        if (event->incoming) {
            on_request(*event);
        } else if (event->cookie != nullptr) {
            on_step(*static_cast<CmConnection*>(event->cookie), *event);
        }
    }
}

void CmSwitchboard::on_request(verbs::CmEvent& event) noexcept {
    const auto hello = read_prefix<Hello>(event.attached());
    counters_.strays_dropped += hello ? 0 : 1;
    // The one port of each side is never opened anew.
    Route* route =
        hello ? rail_.listener().identify({hello->sender, hello->token, {}, 1, 1, hello->address_bytes()})
              : nullptr;
    Partner* partner = route == nullptr || route->lost ? nullptr : partner_of(*route);
    if (partner == nullptr) {
        using Cause = Rejection::Cause;
        if (route != nullptr) {
            const Rejection rejection{hello->token, route->lost ? Cause::forsaken : Cause::busy};
            verbs::CmChannel::reject(std::move(event.incoming), network::bytes_of(rejection));
        } else if (const auto refused =
                       hello ? rail_.listener().find_refused(hello->token, hello->address_bytes())
                             : std::nullopt) {
            verbs::CmChannel::reject(
                std::move(event.incoming),
                network::bytes_of(Rejection{hello->token, static_cast<Cause>(refused->why)}));
        }
        return;
    }
    partner->request = std::move(event.incoming);
    partner->requested_at = policy_.tick();
    partner->refusals = 0;
    CmConnection* own = partner->connection;
    if (own == nullptr) {
        enqueue(*partner);
    } else if (own->stage == Stage::resolving && !own->ended) {
        accept(*own);
    } else if (own->stage != Stage::requesting) {
        poster_.end(*own, "the far side asks for a new one");
    } else if (host_.own_address().precedes(route->address())) {
        turn_away(*partner);
    }
}

void CmSwitchboard::on_step(CmConnection& connection, const verbs::CmEvent& event) noexcept {
    if (connection.ended) {
        return;
    }
    switch (event.type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            if (const int error = verbs::CmChannel::resolve_route(connection.id); error != 0) {
                on_failed_request(connection, error);
            }
            break;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            request(connection);
            break;
        case RDMA_CM_EVENT_ESTABLISHED:
            if (connection.stage == Stage::requesting) {
                open(connection);
            }
            break;
        case RDMA_CM_EVENT_REJECTED: {
            const auto rejection = read_prefix<Rejection>(event.attached());
            const bool is_the_peers = rejection && rejection->token == connection.route().token;
            on_failed_request(connection, is_the_peers ? EBUSY : std::abs(event.status));
            if (is_the_peers && rejection->cause != Rejection::Cause::busy) {
                rail_.listener().on_control(connection.route(),
                                            {.kind = network::ControlKind::forsaken,
                                             .weight = static_cast<uint8_t>(rejection->cause)});
            }
            break;
        }
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR:
        case RDMA_CM_EVENT_CONNECT_ERROR:
        case RDMA_CM_EVENT_UNREACHABLE:
            on_failed_request(connection, std::abs(event.status));
            break;
        case RDMA_CM_EVENT_DISCONNECTED:
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            poster_.end(connection, rdma_event_str(event.type));
            break;
        default:
            break;
    }
}

void CmSwitchboard::connect(CmConnection& connection) noexcept {
    const auto far = srq::NetworkAddress::of(connection.route());
    connection.id = channel_.resolve_address(far.port, static_cast<uint16_t>(far.queue), &connection);
    if (!connection.id) {
        on_failed_request(connection, connection.id.error());
        count_failure(connection.partner,
                      try_concat("rdma_cm fails (", error_text(connection.id.error()), ")"));
    }
}

void CmSwitchboard::request(CmConnection& connection) noexcept {
    const Route& route = connection.route();
    const PackedAddress own = pack(host_.own_address());
    Hello hello{route.own_name, route.token, own.length};
    std::ranges::copy(own.bytes(), hello.address.begin());
    connection.stage = Stage::requesting;
    if (const int error =
            channel_.request(connection.id, connection.qp.get(), port_of(route), network::bytes_of(hello));
        error != 0) {
        on_failed_request(connection, error);
    }
}

void CmSwitchboard::accept(CmConnection& connection) noexcept {
    connection.id = std::move(connection.partner.request);
    connection.stage = Stage::accepting;
    policy_.restart_clock(connection);
    connection.accepted = true;
    counters_.incoming.add();
    if (channel_.accept(connection.id, connection.qp.get(), port_of(connection.route()), &connection) != 0) {
        poster_.end(connection, "its request has been withdrawn");
    }
}

void CmSwitchboard::turn_away(Partner& partner) noexcept {
    if (partner.request) {
        verbs::CmChannel::reject(std::move(partner.request),
                                 network::bytes_of(Rejection{partner.route->token}));
    }
}

// Silence is tried again for as long as liveness allows: the peer may only be stopped.
void CmSwitchboard::on_failed_request(CmConnection& connection, int error) noexcept {
    Partner& partner = connection.partner;
    Route& route = connection.route();
    poster_.end(connection, error == EBUSY ? try_concat("the far side is busy") : error_text(error));
    rest(partner);
    partner.owed_a_call = false;
    if (error == EBUSY) {
        rail_.listener().answered(route);
        partner.refusals = 0;
    } else if (error == ECONNREFUSED && ++partner.refusals >= kRefusalsToBelieve) {
        partner.refusals = 0;
        partner.controls.clear();
        if (network::reports_end_of(route.main(), host_.own_address())) {
            rail_.listener().lose(route, Status::peer_gone,
                                  "has closed or died: its host refuses connections to it");
        }
    }
}

// The first note of the side that connects is its ready-to-receive message.
void CmSwitchboard::open(CmConnection& connection) noexcept {
    Partner& partner = connection.partner;
    Route& route = connection.route();
    turn_away(partner);
    connection.stage = Stage::open;
    policy_.restart_clock(connection);
    policy_.touch(connection);
    connection.owes_note = true;
    partner.setbacks = 0;
    partner.wait_ticks = 0;
    partner.refusals = 0;
    partner.wants_transfer = false;
    partner.owed_a_call = false;
    ++counters_.connections;
    counters_.reconnects += std::exchange(partner.was_broken, false) ? 1 : 0;
    host_.log().debug(connection.accepted ? "accepted " : "connected to ", route.address());
    poster_.give_work(connection);
    if (!connection.accepted) {
        poster_.post_notes(connection);
    }
    rail_.listener().answered(route);
}

}  // namespace tl::iwarp
