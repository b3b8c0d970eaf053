// Which way an endpoint's traffic went, by its counters.
#pragma once

#include "tools/links.hpp"
#include "trunkline/trunkline.hpp"

namespace trunkline::tools {

struct RouteTaken {
    std::string links;  // "xrc", or "xrc+ud"
    std::string port;   // empty if only shm was used, or if tcp was
    bool software = false;

    // "shm", or "ud on rxe0:1 (a software device)"
    std::string text() const;
};

// The adapter's port, as the endpoint's counter file names it.
std::string port_of(const Endpoint& endpoint);

// Whether a port such as "rxe0:1" is the software adapter's, or a kernel device with no hardware behind it.
bool is_software_port(const std::string& port);

// The operations that the endpoint has started on each of kLinks.
std::vector<uint64_t> operations_by_link(const Endpoint& endpoint);

RouteTaken route_between(const Endpoint& endpoint, const std::vector<uint64_t>& earlier,
                         const std::vector<uint64_t>& later);

inline RouteTaken route_of(const Endpoint& endpoint) {
    return route_between(endpoint, std::vector<uint64_t>(kLinks.size()), operations_by_link(endpoint));
}

}  // namespace trunkline::tools
