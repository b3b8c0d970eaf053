// IP addresses in their two forms: as a GID, and as the sockets API and rdma_cm take them.
#pragma once

#include <sys/socket.h>

#include <optional>

#include "verbs/port_address.hpp"

namespace tl::verbs {

// Empty for null, and for other families than IPv4 and IPv6.
std::optional<GidBytes> gid_of(const sockaddr* address) noexcept;

// From "10.1.0.7" or "fd00::7".
std::optional<GidBytes> parse_ip_address(const std::string& text) noexcept;

sockaddr_storage socket_address(const GidBytes& gid, uint16_t service) noexcept;

}  // namespace tl::verbs
