#include "links/tcp/interface_choice.hpp"

#include <algorithm>
#include <tuple>

#include "core/base/setting_syntax.hpp"

namespace tl::tcp {
namespace {

// These lead to a host's own containers and guests, and often have the same address on every host.
constexpr auto kGuestNetworks =
    std::to_array<std::string_view>({"docker", "br-", "virbr", "podman", "cni", "lxcbr", "lxdbr"});

bool fits(const os::Interface& interface, const std::string& item) {
    const std::optional<os::Subnet> subnet = os::parse_subnet(item);
    return subnet ? subnet->holds(interface.address) : normalized(interface.name) == item;
}

// The place of the first item that names it. Empty if it is ruled out.
std::optional<size_t> place_in(const std::vector<std::string>& wanted, const os::Interface& interface) {
    const auto names_it = [&](const std::string& item) { return is_positive(item) && fits(interface, item); };
    const auto bars_it = [&](const std::string& item) {
        return !is_positive(item) && fits(interface, item.substr(1));
    };
    const auto named = std::ranges::find_if(wanted, names_it);
    // An address of IPv6 that is link-local means nothing without its interface, whose name differs between
    // hosts.
    const bool needs_scope = !os::is_ipv4(interface.address) && os::is_link_local(interface.address);
    if (needs_scope || std::ranges::any_of(wanted, bars_it) ||
        (named == wanted.end() && std::ranges::any_of(wanted, is_positive))) {
        return std::nullopt;
    }
    return named - wanted.begin();
}

// The least is the best.
auto demerit(const os::Interface& interface, size_t place) {
    const bool is_for_guests = std::ranges::any_of(
        kGuestNetworks, [&](std::string_view prefix) { return interface.name.starts_with(prefix); });
    return std::tuple(place, os::is_loopback(interface.address), !interface.has_carrier, is_for_guests,
                      os::is_link_local(interface.address), !interface.has_default_route,
                      !os::is_ipv4(interface.address));
}

}  // namespace

std::string interface_text(const os::Interface& interface) {
    return concat(interface.name, " (", os::ip_text(interface.address), ")");
}

const os::Interface& choose_interface(const std::vector<os::Interface>& interfaces,
                                      const std::vector<std::string>& wanted) {
    const os::Interface* best = nullptr;
    size_t best_place = 0;
    std::string choices;
    for (const os::Interface& each : interfaces) {
        const std::optional<size_t> place = place_in(wanted, each);
        if (place && (best == nullptr || demerit(each, *place) < demerit(*best, best_place))) {
            best = &each;
            best_place = *place;
        }
        if (place_in({}, each)) {
            add_to_list(choices, ", ", interface_text(each));
        }
    }
    if (best != nullptr) {
        return *best;
    }
    if (wanted.empty()) {
        throw Error(Status::device, "no network interface is up and has an IP address");
    }
    std::string items;
    for (const std::string& item : wanted) {
        add_to_list(items, ",", item);
    }
    throw Error(Status::bad_setting,
                concat("TRUNKLINE_TCP_INTERFACES is '", items, "', but this host has only ",
                       choices.empty() ? "interfaces that are down" : choices));
}

}  // namespace tl::tcp
