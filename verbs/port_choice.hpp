// Which port, GID and partition an endpoint uses: reachable, then fastest, then nearest, then first by name.
// Hosts that are built alike choose alike, without talking to each other: nearness differs between ranks, so
// it never leads off the fabric of the first. Nothing here touches a device.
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
// is nearer than the first.
using Joined = std::function<bool(const Candidate& first, const Candidate& nearer)>;

struct PortChoice {
    std::vector<Candidate> candidates;
    std::optional<size_t> chosen;
    std::string reason;          // why that one; or why none, with the choices that would work
    Status status = Status::ok;  // bad_setting if a setting rules out every port, device if there is none
};

PortChoice choose_port(const std::vector<PortFacts>& ports, const Settings& settings,
                       const Distance& distance, const Joined& joined);

// "mlx5_0:1 (RoCE v2, 100 Gb/s, MTU 4096, GID 3 = 10.1.0.7, partition 0xffff)", or "mlx5_0:2 is down"
void append(std::string& text, const Candidate& candidate);

}  // namespace tl::verbs
