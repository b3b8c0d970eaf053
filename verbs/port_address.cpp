#include "verbs/port_address.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

#include "core/base/text.hpp"

namespace tl::verbs {
namespace {

constexpr size_t kSubnetPrefixSize = 8;

bool differ_in_subnet(const PortAddress& own, const PortAddress& theirs) noexcept {
    return own.fabric == Fabric::infiniband &&
           !std::equal(own.gid.begin(), own.gid.begin() + kSubnetPrefixSize, theirs.gid.begin());
}

bool differ_in_ip_version(const PortAddress& own, const PortAddress& theirs) noexcept {
    return own.fabric != Fabric::infiniband && os::is_ipv4(own.gid) != os::is_ipv4(theirs.gid);
}

bool differ_in_partition(const PortAddress& own, const PortAddress& theirs) noexcept {
    return ((own.pkey ^ theirs.pkey) & kPartitionMask) != 0 || ((own.pkey | theirs.pkey) & kFullMember) == 0;
}

}  // namespace

uint8_t path_mtu(const PortAddress& one, const PortAddress& other) noexcept {
    return std::clamp<uint8_t>(std::min(one.mtu, other.mtu), IBV_MTU_256, IBV_MTU_4096);
}

uint32_t path_mtu_bytes(const PortAddress& one, const PortAddress& other) noexcept {
    return 256U << (path_mtu(one, other) - IBV_MTU_256);
}

bool is_like(const PortAddress& one, const PortAddress& other) noexcept {
    const auto is_link_local = [](const PortAddress& each) {
        return each.fabric != Fabric::infiniband && os::is_link_local(each.gid);
    };
    return one.fabric == other.fabric && !differ_in_ip_version(one, other) &&
           is_link_local(one) == is_link_local(other) && ((one.pkey ^ other.pkey) & kPartitionMask) == 0;
}

bool may_reach(const PortAddress& own, const PortAddress& theirs) noexcept {
    return own.fabric == theirs.fabric && !differ_in_subnet(own, theirs) &&
           !differ_in_ip_version(own, theirs) && !differ_in_partition(own, theirs);
}

std::string why_unreachable(const PortAddress& own, const PortAddress& theirs) {
    const auto differ = [&](std::string_view how, std::string_view remedy) {
        return concat("its port (", theirs, ") and this one (", own, ") ", how, "; ", remedy);
    };
    if (own.fabric != theirs.fabric) {
        return differ("are on different fabrics", "choose with TRUNKLINE_DEVICES and TRUNKLINE_GID");
    }
    if (differ_in_subnet(own, theirs)) {
        return differ("are in different subnets", "choose with TRUNKLINE_DEVICES");
    }
    if (differ_in_ip_version(own, theirs)) {
        return differ("use different versions of IP", "choose a subnet with TRUNKLINE_GID");
    }
    if (differ_in_partition(own, theirs)) {
        return differ(concat("have the partition keys ", partition_text(theirs.pkey), " and ",
                             partition_text(own.pkey)),
                      "set TRUNKLINE_PKEY to a partition of which one is a full member");
    }
    return {};
}

bool share_a_usual_subnet(const GidBytes& one, const GidBytes& other) noexcept {
    return std::equal(one.begin(), os::is_ipv4(one) ? one.end() - 1 : one.begin() + kSubnetPrefixSize,
                      other.begin());
}

std::string partition_text(uint64_t pkey) {
    return concat("0x", hex_text(pkey));
}

void append(std::string& text, Fabric fabric) {
    constexpr std::array<std::string_view, 4> kNames{"InfiniBand", "RoCE v1", "RoCE v2", "iWARP"};
    const auto index = static_cast<size_t>(fabric);
    text += index < kNames.size() ? kNames[index] : "an unknown fabric";
}

void append(std::string& text, const PortAddress& address) {
    if (address.fabric == Fabric::infiniband) {
        text += concat(address.fabric, " LID ", address.lid);
    } else {
        text += concat(address.fabric, " ", os::ip_text(address.gid));
    }
}

}  // namespace tl::verbs
