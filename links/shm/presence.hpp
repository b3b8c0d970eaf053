// Where an endpoint's segment is found, whether another can reach it there, and whether it is still there.
#pragma once

#include "links/shm/doorbell.hpp"
#include "links/shm/neighbour.hpp"

namespace tl::shm {

// Address::local.
struct LocalDetails {
    uint32_t network_namespace = 0;  // abstract sockets reach no further; 0 where /proc does not tell
    uint32_t segment_file = 0;       // the number of its descriptor
};

LocalDetails own_details(const os::Descriptor& segment_file) noexcept;

// Why the two cannot share memory, or empty if their addresses show no obstacle.
std::string_view obstacle_between(const Address& own, const Address& other) noexcept;

inline constexpr std::string_view kHasClosed = "has closed its endpoint";
inline constexpr std::string_view kHasVanished = "has died or closed its endpoint";

// How an endpoint without such an obstacle has left ("has died"), or empty if it has not or nobody can tell.
// Once it has left, it writes to no segment again. `has_met` says that either has attached the other. This
// costs several system calls.
std::string_view departure_of(const Address& own, const Address& other, bool has_met,
                              Doorbell& doorbell) noexcept;

}  // namespace tl::shm
