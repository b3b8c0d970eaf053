#include "os/ip_address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <climits>
#include <cstring>
#include <memory>

#include "os/descriptor.hpp"
#include "os/file.hpp"

namespace tl::os {
namespace {

constexpr IpAddress kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kIpv4Offset = sizeof(IpAddress) - sizeof(in_addr);
constexpr unsigned kMappedBits = kIpv4Offset * CHAR_BIT;

IpAddress mapped(in_addr ipv4) noexcept {
    IpAddress address = kMappedPrefix;
    std::memcpy(&address[kIpv4Offset], &ipv4, sizeof ipv4);
    return address;
}

}  // namespace

bool Subnet::is_prefix_of(const IpAddress& other) const noexcept {
    for (unsigned bit = 0; bit < bits; ++bit) {
        if (((other[bit / CHAR_BIT] ^ address[bit / CHAR_BIT]) & (0x80U >> bit % CHAR_BIT)) != 0) {
            return false;
        }
    }
    return true;
}

bool Subnet::holds(const IpAddress& other) const noexcept {
    return is_prefix_of(other) && is_ipv4(other) == is_ipv4(address);
}

bool is_ipv4(const IpAddress& address) noexcept {
    return std::equal(address.begin(), address.begin() + kIpv4Offset, kMappedPrefix.begin());
}

bool is_loopback(const IpAddress& address) noexcept {
    return is_ipv4(address) ? address[kIpv4Offset] == IN_LOOPBACKNET
                            : address == std::bit_cast<IpAddress>(in6addr_loopback);
}

bool is_link_local(const IpAddress& address) noexcept {
    constexpr Subnet kOfIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 169, 254}, kMappedBits + 16};
    constexpr Subnet kOfIpv6{{0xfe, 0x80}, 10};
    return kOfIpv4.holds(address) || kOfIpv6.holds(address);
}

std::optional<IpAddress> parse_ip_address(const std::string& text) noexcept {
    if (in_addr ipv4{}; ::inet_pton(AF_INET, text.c_str(), &ipv4) == 1) {
        return mapped(ipv4);
    }
    if (IpAddress ipv6{}; ::inet_pton(AF_INET6, text.c_str(), ipv6.data()) == 1) {
        return ipv6;
    }
    return std::nullopt;
}

std::optional<Subnet> parse_subnet(const std::string& text) {
    const size_t slash = text.find('/');
    const auto address = slash == std::string::npos ? std::nullopt : parse_ip_address(text.substr(0, slash));
    if (!address) {
        return std::nullopt;
    }
    const unsigned skipped = text.find(':') == std::string::npos ? kMappedBits : 0;
    const char* const end = text.data() + text.size();
    unsigned bits = 0;
    const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, bits);
    const bool is_valid =
        error == std::errc() && stop == end && bits <= sizeof(IpAddress) * CHAR_BIT - skipped;
    return is_valid ? std::optional(Subnet{*address, skipped + bits}) : std::nullopt;
}

std::string ip_text(const IpAddress& address) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (is_ipv4(address)) {
        ::inet_ntop(AF_INET, &address[kIpv4Offset], text.data(), text.size());
    } else {
        ::inet_ntop(AF_INET6, address.data(), text.data(), text.size());
    }
    return text.data();
}

std::optional<IpAddress> ip_address_of(const sockaddr* address) noexcept {
    if (address != nullptr && address->sa_family == AF_INET) {
        return mapped(reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
    }
    if (address != nullptr && address->sa_family == AF_INET6) {
        return std::bit_cast<IpAddress>(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
    }
    return std::nullopt;
}

sockaddr_storage socket_address(const IpAddress& address, uint16_t port) noexcept {
    sockaddr_storage storage{};
    if (is_ipv4(address)) {
        sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
        std::memcpy(&ipv4.sin_addr, &address[kIpv4Offset], sizeof ipv4.sin_addr);
        std::memcpy(&storage, &ipv4, sizeof ipv4);
    } else {
        const sockaddr_in6 ipv6{
            .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = std::bit_cast<in6_addr>(address)};
        std::memcpy(&storage, &ipv6, sizeof ipv6);
    }
    return storage;
}

std::vector<Interface> interfaces() {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) {
        throw_errno("listing the network interfaces");
    }
    const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> list(first, ::freeifaddrs);
    // A line begins with the interface and the destination, and default routes come first.
    const std::string routes = read_small_file("/proc/thread-self/net/route");
    std::vector<Interface> found;
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
        const std::optional<IpAddress> address = ip_address_of(each->ifa_addr);
        if (address && (each->ifa_flags & IFF_UP) != 0) {
            const std::string name = each->ifa_name;
            found.push_back({name, *address, (each->ifa_flags & IFF_RUNNING) != 0,
                             routes.find('\n' + name + "\t00000000\t") != std::string::npos});
        }
    }
    return found;
}

}  // namespace tl::os
