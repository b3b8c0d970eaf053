#include "tools/job/route.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

namespace trunkline::tools {

std::string RouteTaken::text() const {
    return port.empty() ? links
                        : fmt::format("{} on {}{}", links, port, software ? " (a software device)" : "");
}

std::string port_of(const Endpoint& endpoint) {
    return nlohmann::json::parse(endpoint.report(TL_REPORT_COUNTERS)).at("port");
}

bool is_software_port(const std::string& port) {
    const std::string hardware = "/sys/class/infiniband/" + port.substr(0, port.rfind(':')) + "/device";
    return ::dlsym(RTLD_DEFAULT, "softdev_attach") != nullptr || ::access(hardware.c_str(), F_OK) != 0;
}

std::vector<uint64_t> operations_by_link(const Endpoint& endpoint) {
    std::vector<uint64_t> counts;
    counts.reserve(kLinks.size());
    for (const std::string_view link : kLinks) {
        counts.push_back(endpoint.counter(fmt::format("operations.{}", link).c_str()).value_or(0));
    }
    return counts;
}

RouteTaken route_between(const Endpoint& endpoint, const std::vector<uint64_t>& earlier,
                         const std::vector<uint64_t>& later) {
    RouteTaken route;
    for (size_t link = 0; link < kLinks.size(); ++link) {
        if (later[link] > earlier[link]) {
            route.links += fmt::format("{}{}", route.links.empty() ? "" : "+", kLinks[link]);
        }
    }
    if (!route.links.empty() && route.links != "shm" && !route.links.ends_with("tcp")) {
        route.port = port_of(endpoint);
        route.software = is_software_port(route.port);
    }
    return route;
}

}  // namespace trunkline::tools
