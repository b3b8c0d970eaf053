#include "core/network/rails.hpp"

#include <algorithm>
#include <tuple>

namespace tl::network {
namespace {

bool has_link_to(const Rail& rail, const Address& far) noexcept {
    return rail.has_datagrams_to(far) || rail.can_connect_to(far);
}

}  // namespace

void Rails::set(std::unique_ptr<Rail> rail) noexcept {
    const uint8_t number = rail->number();
    const std::unique_ptr<Rail> former = std::exchange(rails_[number], std::move(rail));
    chain();
}

Rail& Rails::first() const noexcept {
    return **std::ranges::find_if(rails_, [](const auto& rail) { return rail != nullptr; });
}

bool Rails::all(const std::function<bool(Rail&)>& test) const {
    return std::ranges::all_of(rails_, [&](const auto& rail) { return rail == nullptr || test(*rail); });
}

void Rails::chain() noexcept {
    Rail* follower = nullptr;
    for (size_t number = rails_.size(); number-- != 0;) {
        if (Rail* rail = rails_[number].get()) {
            rail->set_follower(follower);
            polled_ = follower == nullptr || !rail->is_dormant() ? rail : polled_;
            follower = rail->is_dormant() ? follower : rail;
        }
    }
}

Prospect Rails::prospect(Path path, const Address& far) const noexcept {
    const Rail* rail = find(path.rail);
    return rail != nullptr && has_link_to(*rail, far) ? rail->device().prospect(far, path.far_port)
                                                      : Prospect::none;
}

Paths Rails::paths_to(const Address& far) const noexcept {
    Paths paths;
    if (far.is_same_endpoint(own_)) {
        if (far.port_count != 0 && prospect({}, far) != Prospect::none) {
            paths.add({});
        }
        return paths;
    }
    using Order = std::tuple<bool, bool, int, uint8_t>;
    std::array<std::pair<Order, Path>, size_t{kMostPorts} * kMostPorts> found{};
    auto* end = found.begin();
    for (uint8_t rail = 0; rail < own_.port_count; ++rail) {
        for (uint8_t port = 0; port < far.port_count; ++port) {
            if (const Prospect hope = prospect({rail, port}, far); hope != Prospect::none) {
                const uint8_t of_the_first = own_.precedes(far) ? rail : port;
                *end++ = {{hope != Prospect::likely, rail != port, rail + port, of_the_first}, {rail, port}};
            }
        }
    }
    const std::span between_ports(found.begin(), end);
    std::ranges::sort(between_ports, {}, &std::pair<Order, Path>::first);
    for (const auto& [order, path] : between_ports) {
        paths.add(path);
    }
    if (prospect({kTcpRail, kTcpRail}, far) != Prospect::none) {
        paths.add({kTcpRail, kTcpRail});
    }
    return paths;
}

std::string Rails::obstacles_to(const Address& far) const {
    std::string text;
    for_each([&](const Rail& rail) {
        const bool is_tcp = rail.number() == kTcpRail;
        std::string why;
        if (rail.has_failed()) {
            why = concat("it ", rail.failure_text());
        } else if (has_link_to(rail, far) && (is_tcp || far.port_count != 0)) {
            why = rail.device().obstacle(far, is_tcp ? kTcpRail : 0);
        }
        add_to_list(text, "; ", why);
    });
    return !text.empty() ? text
                         : concat("there is no network link in common: it offers ", far.links,
                                  " and this rank ", own_.links);
}

}  // namespace tl::network
