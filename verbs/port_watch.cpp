#include "verbs/port_watch.hpp"

#include <arpa/inet.h>

#include <bit>

#include "os/standard_streams.hpp"

namespace tl::verbs {
namespace {

// Zeros for an empty entry; nothing if the device does not say. iWARP's addresses are in no table.
std::optional<GidBytes> gid_now(const Port& port) noexcept {
    if (port.address().fabric == Fabric::iwarp) {
        return std::nullopt;
    }
    // Where ibv_query_gid_ex falls back on sysfs, it may take an empty entry for an error.
    ibv_gid gid{};
    const int error =
        ibv_query_gid(port.context(), port.choice().facts.number, port.choice().gid.index, &gid);
    return error == 0 ? std::optional(std::bit_cast<GidBytes>(gid)) : std::nullopt;
}

}  // namespace

void PortWatch::on_event(const AsyncEvent& event) noexcept {
    if (event.port != port_.choice().facts.number || !loss_.empty()) {
        return;
    }
    was_down_ = was_down_ || event.type == IBV_EVENT_PORT_ERR;
    // libibverbs reads the tables from sysfs.
    const os::StandardStreamGuard guard;
    try {
        look();
    } catch (const std::bad_alloc&) {
        return;  // the peer timeout still ends what waits
    }
}

void PortWatch::look() {
    ibv_port_attr now{};
    if (ibv_query_port(port_.context(), port_.choice().facts.number, &now) != 0) {
        return;
    }
    // Until a subnet manager has activated it, its tables mean nothing.
    if (now.state != IBV_PORT_ACTIVE && now.state != IBV_PORT_ACTIVE_DEFER) {
        return enter(State::down);
    }
    const std::optional<GidBytes> gid = gid_now(port_);
    if (was_down_ && gid == GidBytes{}) {
        return enter(State::awaiting_gid);
    }
    const std::string change = what_has_changed(now, gid);
    if (change.empty()) {
        return enter(State::up);
    }
    state_ = State::up;
    loss_ = concat("port ", port_.name(), " has lost its address: ", change);
    log_.info(loss_);
}

void PortWatch::enter(State state) noexcept {
    was_down_ = state != State::up;
    if (std::exchange(state_, state) == state) {
        return;
    }
    constexpr std::string_view kWaits = "; traffic waits for it, up to TRUNKLINE_PEER_TIMEOUT";
    if (state != State::up && has_other_ways_) {
        log_.info("port ", port_.choice().facts.device, ":", port_.choice().facts.number, " is down");
    } else if (state == State::down) {
        log_.warn("the port is down", kWaits);
    } else if (state == State::awaiting_gid) {
        log_.warn("the port is up again, but GID ", port_.choice().gid.index, " is still missing", kWaits);
    } else {
        log_.info("the port works again");
    }
}

std::string PortWatch::what_has_changed(const ibv_port_attr& now, const std::optional<GidBytes>& gid) const {
    const PortAddress& own = port_.address();
    const Candidate& choice = port_.choice();
    if (own.fabric == Fabric::infiniband && now.lid != own.lid) {
        return concat("its LID has changed from ", own.lid, " to ", now.lid);
    }
    if (gid && gid != own.gid) {
        return concat("GID ", choice.gid.index, " is no longer ", os::ip_text(own.gid));
    }
    // A change of membership alone leaves some peers in reach.
    __be16 pkey = 0;
    if (own.fabric == Fabric::infiniband &&
        ibv_query_pkey(port_.context(), choice.facts.number, choice.pkey_index, &pkey) == 0 &&
        ((ntohs(pkey) ^ own.pkey) & kPartitionMask) != 0) {
        return concat("partition ", partition_text(own.pkey), " is no longer at index ", choice.pkey_index);
    }
    return {};
}

}  // namespace tl::verbs
