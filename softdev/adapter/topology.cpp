#include "softdev/adapter/topology.hpp"

#include <endian.h>
#include <netinet/in.h>
#include <netinet/ip.h>

#include <cstring>

namespace softdev {
namespace {

constexpr uint64_t kLinkLocalPrefix = uint64_t{0xfe80} << 48;
constexpr uint64_t kGuidBase = uint64_t{0x025d'0000} << 32;  // locally administered
constexpr uint64_t kMappedIpv4 = uint64_t{0xffff} << 32;
constexpr uint32_t kIpv4Network = 10U << 24;  // 10.RAIL.HOST.HOST, where a rail is a port of each host
constexpr uint16_t kFullMember = 0x8000;
constexpr uint16_t kDefaultPkey = 0xffff;
constexpr uint16_t kOtherPkeys[] = {0x8001, 0x8002, 0x0003};
constexpr uint32_t kFlowLabelMask = (1U << 20) - 1;
constexpr uint8_t kMaxServiceLevel = 15;
constexpr uint8_t kNextHeaderIb = 0x1b;
constexpr size_t kIpv4HeaderOffset = sizeof(ibv_grh) - sizeof(iphdr);

ibv_gid make_gid(uint64_t prefix, uint64_t interface) {
    ibv_gid gid{};
    gid.global.subnet_prefix = htobe64(prefix);
    gid.global.interface_id = htobe64(interface);
    return gid;
}

ibv_gid link_local_gid(uint32_t port) {
    return make_gid(kLinkLocalPrefix, be64toh(guid_of(port)));
}

ibv_gid ipv4_gid(uint32_t address) {
    return make_gid(0, kMappedIpv4 | address);
}

uint32_t ipv4_address(const ibv_gid& gid) {
    return static_cast<uint32_t>(be64toh(gid.global.interface_id));
}

ibv_gid routable_gid(uint32_t port) {
    return ipv4_gid(kIpv4Network | (port % kPortsPerHost) << 16 | (port / kPortsPerHost + 1));
}

bool equal(const ibv_gid& one, const ibv_gid& other) {
    return std::memcmp(&one, &other, sizeof(one)) == 0;
}

bool is_ipv4(const ibv_gid& gid) {
    return equal(gid, ipv4_gid(ipv4_address(gid)));
}

uint32_t port_with_gid(const ibv_gid& gid) {
    const uint32_t low = ipv4_address(gid);
    if (is_ipv4(gid)) {
        const uint32_t port = ((low & 0xffff) - 1) * kPortsPerHost + (low >> 16 & 0xff);
        return equal(gid, routable_gid(port)) ? port : kNoPort;
    }
    return equal(gid, link_local_gid(low - 1)) ? low - 1 : kNoPort;
}

uint16_t internet_checksum(const iphdr& header) {
    uint16_t words[sizeof(iphdr) / sizeof(uint16_t)];
    std::memcpy(words, &header, sizeof(words));
    uint32_t sum = 0;
    for (const uint16_t word : words) {
        sum += word;
    }
    sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<uint16_t>(~(sum + (sum >> 16)));
}

}  // namespace

uint64_t guid_of(uint32_t port) {
    return htobe64(kGuidBase | (port + 1));
}

std::array<uint8_t, ETHERNET_LL_SIZE> mac_address(const ibv_gid& gid) {
    const auto guid = std::bit_cast<std::array<uint8_t, sizeof(uint64_t)>>(guid_of(port_with_gid(gid)));
    return {guid[0], guid[1], guid[4], guid[5], guid[6], guid[7]};
}

std::optional<ibv_gid_entry> Port::gid(uint32_t index) const {
    ibv_gid_entry entry{link_local_gid(id), index, id % kPortsPerAdapter + 1, IBV_GID_TYPE_IB, 0};
    if (!settings.roce) {
        return index == 0 ? std::optional(entry) : std::nullopt;
    }
    // As on mlx5: each address as version 1 and then as version 2, the link-local one first.
    const bool routable = index == settings.gid_index;
    if (routable || (index >= 2 && index + 1 == settings.gid_index)) {
        entry.gid = routable_gid(id);
    } else if (index >= 2) {
        return std::nullopt;
    }
    entry.gid_type = routable || index == 1 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    return entry;
}

uint16_t Port::pkey(uint32_t index) const {
    if (index == 0) {
        return kDefaultPkey;
    }
    if (!settings.partitions || settings.roce || index > std::size(kOtherPkeys)) {
        return 0;
    }
    return kOtherPkeys[(index - 1 + id / kPortsPerHost) % std::size(kOtherPkeys)];
}

const char* Port::objection_to(const ibv_ah_attr& address) const {
    if (address.sl > kMaxServiceLevel) {
        return "the service level is above 15";
    }
    if (!address.is_global) {
        return settings.roce ? "RoCE needs a global route" : nullptr;
    }
    if (address.grh.flow_label > kFlowLabelMask) {
        return "the flow label has more than 20 bits";
    }
    return gid(address.grh.sgid_index) ? nullptr : "sgid_index names no GID";
}

Route Port::route_to(const ibv_ah_attr& address) const {
    const uint32_t by_gid = address.is_global ? port_with_gid(address.grh.dgid) : kNoPort;
    if (!settings.roce) {
        const uint32_t by_lid = address.dlid - 1U;
        return {!address.is_global || by_gid == by_lid ? by_lid : kNoPort, false};
    }
    // Between hosts, only RoCE v2 with the IPv4 address gets across.
    const bool crosses = address.grh.sgid_index == settings.gid_index;
    const bool same_family = is_ipv4(gid(address.grh.sgid_index)->gid) == is_ipv4(address.grh.dgid);
    const bool same_host = by_gid / kPortsPerHost == id / kPortsPerHost;
    return {same_family && (crosses || same_host) ? by_gid : kNoPort, true};
}

ibv_grh Port::header_for(const ibv_ah_attr& address) const {
    const ibv_gid_entry source = *gid(address.grh.sgid_index);
    ibv_grh header{};
    if (source.gid_type == IBV_GID_TYPE_ROCE_V2 && is_ipv4(source.gid)) {
        iphdr ip{};
        ip.version = IPVERSION;
        ip.ihl = sizeof(ip) / sizeof(uint32_t);
        ip.tos = address.grh.traffic_class;
        ip.ttl = address.grh.hop_limit;
        ip.protocol = IPPROTO_UDP;
        ip.saddr = htobe32(ipv4_address(source.gid));
        ip.daddr = htobe32(ipv4_address(address.grh.dgid));
        ip.check = internet_checksum(ip);
        std::memcpy(reinterpret_cast<char*>(&header) + kIpv4HeaderOffset, &ip, sizeof(ip));
        return header;
    }
    header.version_tclass_flow = htobe32(6U << 28 | address.grh.traffic_class << 20 | address.grh.flow_label);
    header.next_hdr = source.gid_type == IBV_GID_TYPE_ROCE_V2 ? uint8_t{IPPROTO_UDP} : kNextHeaderIb;
    header.hop_limit = address.grh.hop_limit;
    header.sgid = source.gid;
    header.dgid = address.grh.dgid;
    return header;
}

bool reverse_route(const Port& port, const ibv_grh& header, ibv_global_route& route) {
    const uint32_t first_word = be32toh(header.version_tclass_flow);
    ibv_gid own = header.dgid;
    uint32_t type = IBV_GID_TYPE_IB;
    route = {header.sgid, first_word & kFlowLabelMask, 0, UINT8_MAX, static_cast<uint8_t>(first_word >> 20)};
    if (port.settings.roce && first_word >> 28 != 6) {
        iphdr ip{};
        std::memcpy(&ip, reinterpret_cast<const char*>(&header) + kIpv4HeaderOffset, sizeof(ip));
        own = ipv4_gid(be32toh(ip.daddr));
        type = IBV_GID_TYPE_ROCE_V2;
        route = {ipv4_gid(be32toh(ip.saddr)), 0, 0, ip.ttl, ip.tos};
    } else if (port.settings.roce) {
        type = header.next_hdr == kNextHeaderIb ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    }
    for (uint32_t index = 0; index < kGidTableLength; ++index) {
        const std::optional<ibv_gid_entry> entry = port.gid(index);
        if (entry && entry->gid_type == type && equal(entry->gid, own)) {
            route.sgid_index = index;
            return true;
        }
    }
    return false;
}

AdapterRecord* adapter_reached(Route from, Route to) {
    const HostRecord* source = find_host(from.port_id / kPortsPerHost);
    HostRecord* destination = find_host(to.port_id / kPortsPerHost);
    if (source == nullptr || destination == nullptr) {
        return nullptr;
    }
    if (source != destination && (source->silent || destination->silent)) {
        return nullptr;
    }
    return &destination->adapters[to.port_id % kPortsPerHost / kPortsPerAdapter];
}

bool partitions_match(uint16_t one, uint16_t other) {
    const uint16_t partition = one & ~kFullMember;
    return partition != 0 && partition == (other & ~kFullMember) && ((one | other) & kFullMember) != 0;
}

}  // namespace softdev
