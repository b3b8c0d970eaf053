// Which ports, GIDs and partitions an endpoint uses. This judges each port alone, and port_picker.hpp picks
// among the usable ones. Nothing here touches a device.
#pragma once

#include <functional>

#include "core/base/settings.hpp"
#include "verbs/port_facts.hpp"

namespace tl::verbs {

struct Candidate {
    PortFacts facts;
    std::string unusable;  // why it cannot be chosen ("is down"), or empty
    Gid gid;
    uint16_t pkey_index = 0;

    uint16_t pkey() const noexcept { return facts.pkeys[pkey_index]; }
    PortAddress address() const noexcept;
};

// Smaller is nearer. It is slow, and asked only to break a tie between devices.
using Distance = std::function<unsigned(const std::string& device)>;

// Whether two ports of this host are known to share a fabric. It is slow too, and asked only for a port that
// may take the place of the first.
using Joined = std::function<bool(const Candidate& first, const Candidate& other)>;

// Where a rank stands in its host.
struct Placement {
    Distance distance;
    Joined joined;
    uint32_t index = 0;  // among the host's ranks
};

struct PortChoice {
    std::vector<Candidate> candidates;
    std::vector<size_t> chosen;  // in the order of the rails
    std::string reason;          // why the first; or why none, with the choices that would work
    std::string why_no_more;     // empty unless a usable port is left out
    Status status = Status::ok;  // bad_setting if a setting rules out every port, device if there is none
};

PortChoice choose_ports(const std::vector<PortFacts>& ports, const Settings& settings,
                        const Placement& placement);

// False for an IP address that is only link-local, or loopback.
bool is_configured(const Gid& gid);

// "mlx5_0:1 (RoCE v2, 100 Gb/s, MTU 4096, GID 3 = 10.1.0.7, partition 0xffff)", or "mlx5_0:2 is down"
void append(std::string& text, const Candidate& candidate);

}  // namespace tl::verbs
