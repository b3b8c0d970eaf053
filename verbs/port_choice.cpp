#include "verbs/port_choice.hpp"

#include <algorithm>

#include "core/base/setting_syntax.hpp"
#include "os/ip_address.hpp"
#include "verbs/port_picker.hpp"

namespace tl::verbs {
namespace {

auto merit(const Gid& gid) {
    return std::tuple(is_configured(gid), gid.fabric != Fabric::roce_v1, os::is_ipv4(gid.bytes));
}

std::optional<Gid> choose_gid(const PortFacts& port, const std::string& wanted) {
    const std::optional<os::Subnet> subnet = os::parse_subnet(wanted);
    std::optional<Gid> best;
    for (const Gid& gid : port.gids) {
        const bool allowed =
            subnet ? subnet->is_prefix_of(gid.bytes) : wanted.empty() || wanted == std::to_string(gid.index);
        if (allowed && (!best || merit(gid) > merit(*best))) {
            best = gid;
        }
    }
    return best;
}

// The first full membership, or else the first limited one, which reaches only full members.
std::optional<uint16_t> choose_pkey_index(const PortFacts& port, std::optional<uint64_t> wanted) {
    std::optional<uint16_t> best;
    for (size_t index = 0; index < port.pkeys.size(); ++index) {
        const unsigned partition = port.pkeys[index] & kPartitionMask;
        if (partition == 0 || (wanted && partition != (*wanted & kPartitionMask))) {
            continue;
        }
        if (!best || (is_full_membership(port.pkeys[index]) && !is_full_membership(port.pkeys[*best]))) {
            best = static_cast<uint16_t>(index);
        }
    }
    return best;
}

bool names(std::string_view pattern, const PortFacts& port) {
    return pattern == normalized(port.device) || pattern == normalized(port.name());
}

bool is_permitted(const PortFacts& port, const std::vector<std::string>& patterns) {
    bool named = std::ranges::none_of(patterns, is_positive);
    for (const std::string& pattern : patterns) {
        if (!is_positive(pattern) && names(std::string_view(pattern).substr(1), port)) {
            return false;
        }
        named = named || names(pattern, port);
    }
    return named;
}

template <typename Items, typename Describe>
std::string list_of(const Items& items, std::string_view separator, Describe describe) {
    std::string list;
    for (const auto& item : items) {
        add_to_list(list, separator, describe(item));
    }
    return list.empty() ? "none" : list;
}

std::string lacks_gid(const PortFacts& port, const std::string& wanted) {
    if (port.gids.empty()) {
        return "has no address";
    }
    const auto describe = [](const Gid& gid) {
        return concat(gid.index, " = ", os::ip_text(gid.bytes), " on ", gid.fabric);
    };
    return concat("has no GID for TRUNKLINE_GID=", wanted, " (it has ", list_of(port.gids, ", ", describe),
                  ")");
}

std::string lacks_pkey(const PortFacts& port, std::optional<uint64_t> wanted) {
    if (!wanted) {
        return "is in no partition";
    }
    const auto describe = [](uint16_t pkey) {
        return (pkey & kPartitionMask) == 0 ? "" : partition_text(pkey);
    };
    return concat("is not in the partition TRUNKLINE_PKEY=", partition_text(*wanted), " (it is in ",
                  list_of(port.pkeys, ", ", describe), ")");
}

Candidate judge(const PortFacts& port, const Settings& settings) {
    const auto gid = choose_gid(port, settings.gid);
    const auto pkey_index = choose_pkey_index(port, settings.pkey);
    const ibv_port_state state = port.attributes.state;
    if (!port.failure.empty()) {
        return {port, port.failure};
    }
    if (!is_permitted(port, settings.devices)) {
        return {port, "is left out by TRUNKLINE_DEVICES"};
    }
    if (state == IBV_PORT_INIT || state == IBV_PORT_ARMED) {
        return {port, "waits for a subnet manager"};
    }
    if (state != IBV_PORT_ACTIVE) {
        return {port, "is down"};
    }
    if (!gid) {
        return {port, lacks_gid(port, settings.gid)};
    }
    if (!pkey_index) {
        return {port, lacks_pkey(port, settings.pkey)};
    }
    return {port, "", *gid, *pkey_index};
}

void explain_failure(PortChoice& choice, const Settings& settings) {
    std::vector<Candidate> good;
    for (const Candidate& candidate : choice.candidates) {
        if (Candidate unforced = judge(candidate.facts, Settings{}); unforced.unusable.empty()) {
            good.push_back(std::move(unforced));
        }
    }
    const auto describe = [](const Candidate& candidate) { return concat(candidate); };
    const bool names_a_port = std::ranges::any_of(settings.devices, is_positive);
    const bool narrowed = !good.empty() && (!settings.gid.empty() || settings.pkey);
    choice.status = names_a_port || narrowed ? Status::bad_setting : Status::device;
    choice.reason = choice.candidates.empty()
                        ? "this host has no RDMA device"
                        : concat("no RDMA port can be used: ", list_of(choice.candidates, "; ", describe));
    if (names_a_port) {
        choice.reason = concat("TRUNKLINE_DEVICES is '", list_of(settings.devices, ",", std::identity()),
                               "', but ", choice.reason);
    }
    if (!good.empty()) {
        choice.reason += concat(". These would work: ", list_of(good, "; ", describe));
    }
}

}  // namespace

// An Ethernet port has link-local GIDs even if nobody has set up its network.
bool is_configured(const Gid& gid) {
    return gid.fabric == Fabric::infiniband || !(os::is_link_local(gid.bytes) || os::is_loopback(gid.bytes));
}

PortAddress Candidate::address() const noexcept {
    return {.gid = gid.bytes,
            .lid = facts.attributes.lid,
            .pkey = pkey(),
            .fabric = gid.fabric,
            .mtu = static_cast<uint8_t>(facts.attributes.active_mtu),
            .needs_grh = (facts.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0};
}

PortChoice choose_ports(const std::vector<PortFacts>& ports, const Settings& settings,
                        const Placement& placement) {
    PortChoice choice;
    for (const PortFacts& port : ports) {
        choice.candidates.push_back(judge(port, settings));
    }
    if (std::ranges::any_of(choice.candidates, [](const Candidate& each) { return each.unusable.empty(); })) {
        pick_ports(choice, settings.rails, placement);
    } else {
        explain_failure(choice, settings);
    }
    return choice;
}

void append(std::string& text, const Candidate& candidate) {
    const PortFacts& port = candidate.facts;
    if (!candidate.unusable.empty()) {
        text += concat(port.name(), " ", candidate.unusable);
        return;
    }
    const PortAddress only_mtu{.mtu = static_cast<uint8_t>(port.attributes.active_mtu)};
    text += concat(port.name(), " (", candidate.gid.fabric, ", ", port.megabits() / 1000, " Gb/s, MTU ",
                   path_mtu_bytes(only_mtu, only_mtu), ", GID ", candidate.gid.index, " = ",
                   os::ip_text(candidate.gid.bytes), ", partition ", partition_text(candidate.pkey()), ")");
}

}  // namespace tl::verbs
