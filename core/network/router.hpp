// The life of a route: its making, the choice of its carrier, its change of path, and its end.
//
// A route's frames in flight are only ever one carrier's. So it gets another carrier, or hands its frames to
// another route, only once none is in flight. Failover decides when a path changes.
#pragma once

#include "core/network/retransmit_buffers.hpp"
#include "core/network/route_table.hpp"

namespace tl::network {

class Network;

class Router {
public:
    Router(Network& network, LinkHost& host, RouteTable& routes, const Rails& rails,
           const RetransmitBuffers& buffers) noexcept
        : network_(network), host_(host), routes_(routes), rails_(rails), buffers_(buffers) {}

    // The main route, and the one on that path. Both are made if they are new, and null only when memory is
    // exhausted.
    Route* route_to(Peer& peer) noexcept;
    Route* route_on(Peer& peer, Path path) noexcept;

    // The peer's address has come, in place of a sketch.
    void on_first_address(Route& main) noexcept;

    // It is lost from now on, and its carriers forget it.
    void let_go_of(Route& route) noexcept;

    // ---- Its carriers.

    // Whether its frames in flight, if any, are a connection's.
    bool is_on_connection(const Route& route) const noexcept;
    bool has_transfers(const Route& route) const noexcept;

    // Tells the route's carriers of frames that they may have passed over.
    void offer_frames(Route& route) const noexcept;

    // Once in each round for a route that is waited for: retries what has been set aside, or has failed for
    // want of memory.
    void nudge(Route& route) noexcept;

    // Gives its frames to that carrier from now on.
    void carry_by(Route& route, Carrier& carrier) noexcept;

    // As in RailListener and Carrier.
    void connected(Route& route) noexcept;
    void disconnected(Route& route) noexcept;
    void hurry(Route& route) noexcept;

    // ---- The steps of a change of path.

    void leave(Route& main) noexcept;
    void withdraw(Route& route) noexcept;
    void hand_over(Route& main, Route& next, bool has_failed) noexcept;
    void retire(Route& side) noexcept;

    // Its rail has been replaced, and with it the carriers' state.
    void start_anew(Route& route) noexcept;

private:
    Route* make_route(Peer& peer, Path path) noexcept;
    void choose_carrier(Route& route) noexcept;

    Network& network_;
    LinkHost& host_;
    RouteTable& routes_;
    const Rails& rails_;
    const RetransmitBuffers& buffers_;
};

}  // namespace tl::network
