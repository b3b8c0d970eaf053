// Where an endpoint listens, whether another can reach it there, and whether it is still there.
#pragma once

#include <string>

#include "links/shm/neighbour.hpp"

namespace tl::shm {

// Address::local.
struct LocalDetails {
    uint64_t network_namespace = 0;  // abstract sockets reach no further; 0 where /proc does not tell
};

LocalDetails own_details() noexcept;

std::string socket_name(const Address& address);

// Why the two cannot share memory, or empty if their addresses show no obstacle.
std::string_view obstacle_between(const Address& own, const Address& other) noexcept;

// How a peer without such an obstacle has left ("has died"), or empty if it has not or nobody can tell. Once
// it has left, it writes to no segment again.
std::string_view departure_of(const Address& own, const Peer& peer) noexcept;

}  // namespace tl::shm
