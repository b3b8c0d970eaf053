// What a peer must know of a port to address it. It travels in addresses, so it is its own wire format.
#pragma once

#include <cstdint>
#include <string>

#include "os/ip_address.hpp"

namespace tl::verbs {

enum class Fabric : uint8_t { infiniband, roce_v1, roce_v2, iwarp };

// On RoCE and iWARP this is an IP address. InfiniBand's have the form of IPv6.
using GidBytes = os::IpAddress;

inline constexpr uint16_t kFullMember = 0x8000;  // the bit of a partition key that is not its number
inline constexpr uint16_t kPartitionMask = 0x7fff;

inline bool is_full_membership(uint16_t pkey) noexcept {
    return (pkey & kFullMember) != 0 && (pkey & kPartitionMask) != 0;
}

struct PortAddress {
    GidBytes gid{};
    uint16_t lid = 0;
    uint16_t pkey = 0;
    Fabric fabric = Fabric::infiniband;
    uint8_t mtu = 0;           // an ibv_mtu
    uint8_t reads_served = 0;  // RDMA reads and atomics that one of its queue pairs takes at a time
    uint8_t needs_grh = 0;

    bool operator==(const PortAddress&) const = default;
};
static_assert(sizeof(PortAddress) == 24 && std::has_unique_object_representations_v<PortAddress>);

// The smaller side's, as an ibv_mtu and in bytes. The latter is the longest datagram between the two.
uint8_t path_mtu(const PortAddress& one, const PortAddress& other) noexcept;
uint32_t path_mtu_bytes(const PortAddress& one, const PortAddress& other) noexcept;

// False if the addresses alone show that no packet can pass between the two. The second then says why.
bool may_reach(const PortAddress& own, const PortAddress& theirs) noexcept;
std::string why_unreachable(const PortAddress& own, const PortAddress& theirs);

// Whether they are on the same kind of fabric and in one partition, with addresses of one kind.
bool is_like(const PortAddress& one, const PortAddress& other) noexcept;

// A /24 or a /64. An address does not say how long its prefix really is.
bool share_a_usual_subnet(const GidBytes& one, const GidBytes& other) noexcept;

// "0x8001"
std::string partition_text(uint64_t pkey);

void append(std::string& text, Fabric fabric);               // "RoCE v2"
void append(std::string& text, const PortAddress& address);  // "InfiniBand LID 7", "RoCE v2 10.1.0.7"

}  // namespace tl::verbs
