#include "tools/selftest/pairing.hpp"

#include <algorithm>
#include <set>

namespace trunkline::tools::selftest {

std::vector<Ring> rings_for(const std::string& link, const std::vector<Findings>& ranks) {
    // One rank checks a port for all that share it. A bad one can crash its users, and the job with them.
    std::set<std::pair<std::string, std::string>> bad_ports;
    for (const Findings& findings : ranks) {
        if (link != "shm" && findings.has_failed_check()) {
            bad_ports.emplace(findings.host, findings.port);
        }
    }
    std::map<std::string, Ring> by_host;
    for (uint32_t rank = 0; rank < ranks.size(); ++rank) {
        const Findings& findings = ranks[rank];
        if (std::ranges::count(findings.links, link) != 0 &&
            (link == "tcp" || !bad_ports.contains({findings.host, findings.port}))) {
            by_host[findings.host].push_back(rank);
        }
    }
    std::vector<Ring> rings;
    std::multimap<size_t, uint32_t> by_place_on_host;
    for (const auto& [host, ring] : by_host) {
        rings.push_back(ring);
        for (size_t place = 0; place < ring.size(); ++place) {
            by_place_on_host.emplace(place, ring[place]);
        }
    }
    if (link == "shm") {
        return rings;
    }
    // Dealt from the hosts in turn, so that neighbours are on different ones.
    Ring across_hosts;
    for (const auto& [place, rank] : by_place_on_host) {
        across_hosts.push_back(rank);
    }
    return {across_hosts};
}

std::map<uint32_t, uint32_t> partners_in(size_t round, const std::vector<Ring>& rings) {
    std::map<uint32_t, uint32_t> partners;
    for (const Ring& ring : rings) {
        const size_t edges = ring.size() > 2 ? ring.size() : ring.size() / 2;
        for (size_t edge = 0; edge < edges; ++edge) {
            const size_t next = (edge + 1) % ring.size();
            const bool closes_odd_ring = next == 0 && edge % 2 == 0;
            if ((closes_odd_ring ? kRounds - 1 : edge % 2) == round) {
                partners[ring[edge]] = ring[next];
                partners[ring[next]] = ring[edge];
            }
        }
    }
    return partners;
}

}  // namespace trunkline::tools::selftest
