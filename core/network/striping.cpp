#include "core/network/striping.hpp"

#include "core/network/bulk_window.hpp"
#include "core/network/network.hpp"

namespace tl::network {
namespace {

std::optional<uint32_t> key_on(const Route& route, const Transfer& transfer) noexcept {
    return transfer.keys.key_for(route.path.far_port, route.far_generation);
}

PinUse use_of(const Transfer& transfer) noexcept {
    return transfer.kind == Transfer::Kind::read ? PinUse::sink : PinUse::source;
}

// In nanoseconds, were it given so many bytes more.
double time_for(const ConnectionLoad& load, size_t more) noexcept {
    return static_cast<double>(load.queued + more) / load.rate;
}

}  // namespace

bool Striping::may_stripe(const Route& main, size_t length) const noexcept {
    return length >= kShortest && network_.host().own_address().port_count > 1 &&
           main.address().port_count > 1 && main.path.rail != kTcpRail;
}

// A path that has been found silent leaves its ports to the next best.
Paths Striping::paths_beside(const Route& main) const noexcept {
    Paths beside;
    unsigned rails_taken = 1U << main.path.rail | 1U << kTcpRail;
    unsigned ports_taken = 1U << main.path.far_port;
    for (const Path path : network_.rails().paths_to(main.address())) {
        if ((rails_taken >> path.rail & 1) != 0 || (ports_taken >> path.far_port & 1) != 0 ||
            !network_.rails().is_up(path, main.address())) {
            continue;
        }
        if (Route* side = network_.route_table().find(*main.peer, path);
            side != nullptr && side->is_silent()) {
            network_.liveness().await(*side);
            continue;
        }
        rails_taken |= 1U << path.rail;
        ports_taken |= 1U << path.far_port;
        beside.add(path);
    }
    return beside;
}

Pins::Record* Striping::register_for(const Route& main, std::span<std::byte> memory, PinUse use) noexcept {
    Pins::Record* record = pins_.open(main.peer, memory, use);
    if (record == nullptr) {
        return nullptr;
    }
    record->is_for_stripes =
        may_stripe(main, memory.size()) && (memory.size() >= network_.traits().stripes_fresh_from ||
                                            network_.rail_of(main).device().is_cached(memory, use));
    if (!pins_.extend(*record, main.path.rail)) {
        pins_.close(*record);
        return nullptr;
    }
    if (record->is_for_stripes) {
        for (const Path path : paths_beside(main)) {
            pins_.extend(*record, path.rail);
        }
    }
    return record;
}

// Both ends prefer the same paths, so the peer's writes are expected on those that this side would use.
std::optional<Pin> Striping::pin(Route& main, std::span<std::byte> memory, PinUse use) noexcept {
    const bool connects = network_.rail_of(main).can_connect_to(main.address());
    const Pins::Record* record = connects ? register_for(main, memory, use) : nullptr;
    return record != nullptr ? std::optional(pins_.pin_of(*record)) : std::nullopt;
}

std::optional<Pin> Striping::pin_region(std::span<std::byte> memory, PinUse use) noexcept {
    Pins::Record* record = pins_.open(nullptr, memory, use);
    if (record == nullptr) {
        return std::nullopt;
    }
    bool is_reachable = false;
    network_.rails().for_each([&](const Rail& rail) {
        is_reachable =
            (rail.connections() != nullptr && pins_.extend(*record, rail.number())) || is_reachable;
    });
    if (is_reachable) {
        return pins_.pin_of(*record);
    }
    pins_.close(*record);
    return std::nullopt;
}

Started Striping::start(Route& main, Transfer& transfer) noexcept {
    const Rail& rail = network_.rail_of(main);
    if (!rail.can_connect_to(main.address())) {
        return Started::unavailable;
    }
    if (transfer.kind == Transfer::Kind::flush) {
        RailKeys none;
        return rail.connections()->start(main, transfer, none);
    }
    // All atomics of a region run on one adapter, which is its owner's first.
    if (!key_on(main, transfer) || (!transfer.is_copy() && main.path.far_port != 0)) {
        return Started::unavailable;
    }
    if (!transfer.pin && may_stripe(main, transfer.length) && rail.connections()->load(main)) {
        transfer.pin = pin(main, {transfer.local, transfer.length}, use_of(transfer));
    }
    const bool is_for_stripes = transfer.pin && pins_.at(*transfer.pin).is_for_stripes;
    return is_for_stripes ? start_striped(main, transfer) : start_on(main, transfer);
}

// Once in a round, it asks for the connection that is missing.
std::optional<ConnectionLoad> Striping::load_of(Route& side) noexcept {
    ConnectedCarrier& connections = *network_.rail_of(side).connections();
    const std::optional<ConnectionLoad> load = connections.load(side);
    if (!load && !side.awaited) {
        connections.connect_for_stripes(side);
        network_.liveness().doubt(side);
    }
    network_.liveness().await(side);
    return side.trust == Trust::answers ? load : std::nullopt;
}

std::span<Striping::Stripe> Striping::find_stripes(Route& main, const Transfer& transfer,
                                                   Stripes& room) noexcept {
    const std::optional<ConnectionLoad> of_main = network_.rail_of(main).connections()->load(main);
    if (!of_main || !transfer.pin) {
        return {};
    }
    size_t count = 0;
    room[count++] = {&main, *of_main};
    for (const Path path : paths_beside(main)) {
        Route* side = pins_.at(*transfer.pin).by_rail[path.rail]
                          ? network_.router().route_on(*main.peer, path)
                          : nullptr;
        if (const auto load = side != nullptr && key_on(*side, transfer) ? load_of(*side) : std::nullopt) {
            room[count++] = {side, *load};
        }
    }
    return {room.data(), count};
}

Started Striping::start_striped(Route& main, Transfer& transfer) noexcept {
    Stripes room;
    const std::span<Stripe> stripes = find_stripes(main, transfer, room);
    if (stripes.size() < 2) {
        return start_on(main, transfer);
    }
    const size_t piece = std::min<size_t>(transfer.length, BulkWindow::kLeastPiece);
    ConnectionLoad together;
    for (const Stripe& each : stripes) {
        together = {together.queued + each.load.queued, together.rate + each.load.rate};
    }
    const auto time_with_piece = [&](const Stripe& each) { return time_for(each.load, piece); };
    std::ranges::sort(stripes, {}, time_with_piece);
    const double limit =
        std::max(time_for(together, transfer.length + piece), time_with_piece(stripes.front()));
    for (const Stripe& each : stripes) {
        if (time_with_piece(each) > limit) {
            break;
        }
        const Started started = start_on(*each.route, transfer);
        if (started == Started::posted || (started != Started::later && each.route == &main)) {
            return started;
        }
        if (started != Started::later) {
            return start_on(main, transfer);
        }
    }
    return Started::later;
}

Started Striping::start_on(Route& route, Transfer& transfer) noexcept {
    Pins::Record* record = transfer.pin
                               ? &pins_.at(*transfer.pin)
                               : pins_.open(route.peer, {transfer.local, transfer.length}, use_of(transfer));
    if (record == nullptr) {
        return Started::unavailable;
    }
    RailKeys keys{key_on(route, transfer).value_or(0), record->by_rail[route.path.rail]};
    transfer.is_striped = route.is_side;
    const Started started = network_.rail_of(route).connections()->start(route, transfer, keys);
    record->by_rail[route.path.rail] = keys.local;
    if (!transfer.pin && keys.local) {
        transfer.pin = pins_.pin_of(*record);
    } else if (!transfer.pin) {
        pins_.close(*record);
    }
    return started;
}

}  // namespace tl::network
