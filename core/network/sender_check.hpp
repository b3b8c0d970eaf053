// Finds out whom a packet is from, and learns the address that it brings.
//
// No route is made for a packet, or heard from, unless it has the token of its two endpoints.
#pragma once

#include "core/network/rail.hpp"

namespace tl::network {

class Network;

class SenderCheck {
public:
    SenderCheck(Network& network, LinkHost& host) noexcept : network_(network), host_(host) {}

    // Its peer is thereby heard from. Null, and counted as a stray, unless the token is the sender's.
    Route* main_route_of(const FrameHeader& header) noexcept;

    // As in RailListener.
    Route* identify(const Origin& origin) noexcept;
    std::optional<Refused> find_refused(uint32_t token, Bytes address) noexcept;

private:
    Peer* find_sender(Rank sender, uint32_t token) const noexcept;
    Peer* introduce(const Origin& origin) noexcept;
    Route* route_from(Peer* peer, uint32_t token) noexcept;
    void learn(Peer& peer, Bytes address) noexcept;

    Network& network_;
    LinkHost& host_;
};

}  // namespace tl::network
