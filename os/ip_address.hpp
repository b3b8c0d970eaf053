// IP addresses, subnets, and this host's interfaces. IPv4 is mapped into IPv6 throughout.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tl::os {

using IpAddress = std::array<uint8_t, 16>;

struct Subnet {
    IpAddress address{};
    unsigned bits = 0;  // of the mapped address

    // By the bits alone, so ::/0 is a prefix of every address.
    bool is_prefix_of(const IpAddress& other) const noexcept;

    // A subnet of IPv6 holds no address of IPv4, not even ::/0.
    bool holds(const IpAddress& other) const noexcept;
};

// One address of an interface that is up.
struct Interface {
    std::string name;
    IpAddress address{};
    bool has_carrier = false;
    bool has_default_route = false;
};

bool is_ipv4(const IpAddress& address) noexcept;
bool is_loopback(const IpAddress& address) noexcept;
bool is_link_local(const IpAddress& address) noexcept;

// From "10.1.0.7" or "fd00::7", and from "10.1.0.0/16" or "fd00::/64".
std::optional<IpAddress> parse_ip_address(const std::string& text) noexcept;
std::optional<Subnet> parse_subnet(const std::string& text);

std::string ip_text(const IpAddress& address);

// Empty for null, and for other families than IPv4 and IPv6.
std::optional<IpAddress> ip_address_of(const sockaddr* address) noexcept;
sockaddr_storage socket_address(const IpAddress& address, uint16_t port) noexcept;

// In the kernel's order. Throws std::system_error.
std::vector<Interface> interfaces();

}  // namespace tl::os
