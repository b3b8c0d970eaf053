#include "verbs/socket_address.hpp"

#include <arpa/inet.h>

#include <bit>
#include <cstring>

namespace tl::verbs {
namespace {

constexpr size_t kIpv4Offset = sizeof(GidBytes) - sizeof(in_addr);

GidBytes mapped(in_addr address) noexcept {
    GidBytes gid{};
    gid[kIpv4Offset - 2] = 0xff;
    gid[kIpv4Offset - 1] = 0xff;
    std::memcpy(&gid[kIpv4Offset], &address, sizeof address);
    return gid;
}

}  // namespace

std::optional<GidBytes> gid_of(const sockaddr* address) noexcept {
    if (address != nullptr && address->sa_family == AF_INET) {
        return mapped(reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
    }
    if (address != nullptr && address->sa_family == AF_INET6) {
        return std::bit_cast<GidBytes>(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
    }
    return std::nullopt;
}

std::optional<GidBytes> parse_ip_address(const std::string& text) noexcept {
    if (in_addr ipv4{}; ::inet_pton(AF_INET, text.c_str(), &ipv4) == 1) {
        return mapped(ipv4);
    }
    if (GidBytes ipv6{}; ::inet_pton(AF_INET6, text.c_str(), ipv6.data()) == 1) {
        return ipv6;
    }
    return std::nullopt;
}

sockaddr_storage socket_address(const GidBytes& gid, uint16_t service) noexcept {
    sockaddr_storage storage{};
    if (is_ipv4(gid)) {
        sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(service)};
        std::memcpy(&ipv4.sin_addr, &gid[kIpv4Offset], sizeof ipv4.sin_addr);
        std::memcpy(&storage, &ipv4, sizeof ipv4);
    } else {
        const sockaddr_in6 ipv6{
            .sin6_family = AF_INET6, .sin6_port = htons(service), .sin6_addr = std::bit_cast<in6_addr>(gid)};
        std::memcpy(&storage, &ipv6, sizeof ipv6);
    }
    return storage;
}

}  // namespace tl::verbs
