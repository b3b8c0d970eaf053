// What the parts of the connection carrier share: its surroundings, its policy, and its requests for later.
#pragma once

#include "core/network/rail.hpp"
#include "core/network/ticker.hpp"
#include "srq/connections/transport_service.hpp"

namespace tl::srq {

struct ConnectionContext {
    static constexpr network::ConnectionRules kRules{
        .tick = std::chrono::milliseconds(10), .idle_go_first = true, .most_rest_doublings = 7};

    ConnectionContext(Adapter& device, network::Rail& its_rail, const network::Carrier& whole) noexcept
        : adapter(device),
          host(device.host()),
          rail(its_rail),
          listener(its_rail.listener()),
          carrier(whole),
          ticker(host, kRules.tick),
          policy(kRules) {}

    // The first that both sides have, or null. It is never null for a member's peer.
    TransportService* service_for(const Address& address) const noexcept {
        const auto found =
            std::ranges::find_if(services, [&](const auto& each) { return address.links.has(each->kind()); });
        return found == services.end() ? nullptr : found->get();
    }
    TransportService& service_of(const Member& member) const noexcept {
        return *service_for(member.route->address());
    }

    bool has_datagrams_to(const Member& member) const noexcept {
        return rail.has_datagrams_to(member.route->address());
    }

    // Asks for Upkeep::after_poll.
    void request_work() noexcept {
        rail.defer(carrier);
        ticker.start();
    }

    // Likewise, and for it to look at every connection.
    void request_review() noexcept {
        needs_review = true;
        request_work();
    }

    // This rank's device has refused something.
    void note_refusal(std::string_view what, int error) noexcept {
        last_error = error;
        last_failure = try_concat("this rank's adapter refuses ", what, " (", error_text(error), ")");
    }

    Adapter& adapter;
    LinkHost& host;
    network::Rail& rail;
    network::RailListener& listener;
    const network::Carrier& carrier;
    std::vector<std::unique_ptr<TransportService>> services;  // the preferred one first
    network::Ticker ticker;
    network::ConnectionPolicy policy;
    bool needs_review = false;
    int last_error = 0;
    std::string last_failure;  // for messages
};

}  // namespace tl::srq
