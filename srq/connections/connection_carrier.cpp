#include "srq/connections/connection_carrier.hpp"

#include "srq/connections/earning.hpp"

namespace tl::srq {
namespace {

using network::ConnectionPolicy;
using Stage = Member::Stage;

bool has_joined(const Member* member) noexcept {
    return member != nullptr && member->stage == Stage::joined;
}

}  // namespace

std::optional<LinkKind> ConnectionCarrier::kind_for(const Address& address) const noexcept {
    const TransportService* service = parts_.context.service_for(address);
    return service == nullptr ? std::nullopt : std::optional(service->kind());
}

inline bool ConnectionCarrier::can_post_at_once(const Member* member) const noexcept {
    return has_joined(member) && parts_.context.ticker.is_running() &&
           parts_.poster.can_post(*member->connection);
}

void ConnectionCarrier::send(Route& route) noexcept {
    const Member* member = Member::of(route);
    if (can_post_at_once(member) && route.unsent->next == nullptr) [[likely]] {
        parts_.poster.post_alone(*member, route);
    } else {
        send_slowly(route);
    }
}

void ConnectionCarrier::send_short(Route& route, network::Frame& frame) noexcept {
    const Member* member = Member::of(route);
    SharedSendQueue& queue = parts_.poster.queue();
    if (has_joined(member) && queue.takes_routine_frame(*member->connection->lane)) [[likely]] {
        queue.post_routine_frame(*member->connection->lane, route, frame, member->pools.front());
    } else {
        begin_routine(route, frame);
    }
}

[[gnu::noinline]] void ConnectionCarrier::begin_routine(Route& route, network::Frame& frame) noexcept {
    const Member* member = Member::of(route);
    if (!can_post_at_once(member)) {
        route.put_back(frame);
        send_slowly(route);
        return;
    }
    SharedSendQueue& queue = parts_.poster.queue();
    Lane& lane = *member->connection->lane;
    queue.post_frame(lane, route, frame, member->pools.front());
    queue.allow_routine_frames(lane);
}

[[gnu::noinline]] void ConnectionCarrier::send_slowly(Route& route) noexcept {
    Member* member = member_for(route);
    if (member == nullptr) {
        return;  // the next frame tries again
    }
    if (member->stage == Stage::joined) {
        parts_.poster.post_backlog(*member->connection);
    } else if (member->stage == Stage::idle) {
        parts_.admission.start_wanting(*member);
    }
}

void ConnectionCarrier::hurry(Route& route) noexcept {
    SharedSendQueue& queue = parts_.poster.queue();
    if (route.oldest == nullptr) {
        // What it waits for is in the hands of the others.
        parts_.context.policy.for_each_open<Connection>([&](Connection& each) { queue.retire(*each.lane); });
    } else if (const Member* member = Member::of(route); has_joined(member)) {
        queue.retire(*member->connection->lane);
    }
}

uint16_t ConnectionCarrier::want(Route& route) noexcept {
    Member* member = member_for(route);
    if (member == nullptr) {
        return network::kFramesToEarn;
    }
    if (member->stage != Stage::idle) {
        return 0;
    }
    if (!may_connect(*member)) {
        return network::kFramesToEarn;
    }
    if (!Earning::is_earned(*member)) {
        Earning::count_frames(*member);
    }
    if (!Earning::is_earned(*member)) {
        return 1;
    }
    parts_.admission.start_wanting(*member);
    return 0;
}

bool ConnectionCarrier::may_connect(Member& member) noexcept {
    return !ConnectionPolicy::is_given_up(member) ||
           (member.stage == Stage::idle && parts_.context.policy.pardon(member, parts_.context.host.now()));
}

Started ConnectionCarrier::start(Route& route, Transfer& transfer, network::RailKeys& keys) noexcept {
    Member* member = member_for(route);
    if (member == nullptr || !may_connect(*member)) {
        return Started::unavailable;
    }
    if (member->stage == Stage::joined && !member->connection->draining) [[likely]] {
        return parts_.poster.start(*member, transfer, keys);
    }
    // Frames can stand in for a copy, but not for the adapter's atomics.
    const bool is_copy = transfer.is_copy();
    if (is_copy && parts_.context.has_datagrams_to(*member) && goes_in_frames(*member, transfer)) {
        return Started::unavailable;
    }
    if (member->stage == Stage::idle) {
        parts_.admission.start_wanting(*member);
    }
    member->insists = member->insists || !is_copy;
    return Started::later;
}

bool ConnectionCarrier::goes_in_frames(Member& member, const Transfer& transfer) noexcept {
    if (member.denied) {
        return true;
    }
    if (transfer.length > Earning::kLongestInFrames || member.stage == Stage::joined) {
        return false;
    }
    if (transfer.kind == Transfer::Kind::read) {
        Earning::count_read(member, transfer.length);
    }
    if (member.stage == Stage::idle && Earning::is_earned(member)) {
        parts_.admission.start_wanting(member);
    }
    return true;
}

bool ConnectionCarrier::has_transfers(const Route& route) const noexcept {
    const Member* member = Member::of(route);
    return has_joined(member) && member->connection->lane->any_request([&](const Lane::Request& request) {
        return request.route == &route && request.kind >= Lane::Request::Kind::transfer;
    });
}

std::optional<network::ConnectionLoad> ConnectionCarrier::load(const Route& route) const noexcept {
    constexpr double kMegabitsPerByteANanosecond = 8000;
    const Member* member = Member::of(route);
    if (!has_joined(member)) {
        return std::nullopt;
    }
    const Lane& lane = *member->connection->lane;
    const uint32_t megabits = std::max(parts_.context.adapter.port().choice().facts.megabits(), 1U);
    const double measured = lane.window.rate();
    return network::ConnectionLoad{lane.bulk,
                                   measured != 0 ? measured : megabits / kMegabitsPerByteANanosecond};
}

void ConnectionCarrier::connect_for_stripes(Route& route) noexcept {
    if (Member* member = member_for(route);
        member != nullptr && member->stage == Stage::idle && may_connect(*member)) {
        parts_.admission.start_wanting(*member);
    }
}

void ConnectionCarrier::withdraw(Route& route) noexcept {
    const Member* member = Member::of(route);
    if (has_joined(member) && member->connection->lane->has_requests_of(route)) {
        member->connection->lane->failed = true;
        parts_.context.request_review();
    }
}

void ConnectionCarrier::shut_down() noexcept {
    parts_.context.policy.for_each_open<Connection>([](const Connection& each) { each.lane->failed = true; });
    for (const auto& service : parts_.context.services) {
        service->shut_down();
    }
    parts_.context.request_review();
}

void ConnectionCarrier::relinquish(Route& route) noexcept {
    if (const Member* member = Member::of(route); has_joined(member)) {
        member->connection->turned_away = true;
    }
}

void ConnectionCarrier::resume(Route& route) noexcept {
    Member* member = Member::of(route);
    if (member != nullptr && member->stage == Stage::sounding) {
        member->vouched = true;
        parts_.admission.start_wanting(*member);
    } else if (member != nullptr && member->stage == Stage::asking && !member->timed) {
        parts_.handshaker.ask_again(*member);
    }
}

void ConnectionCarrier::probe(Route& route) noexcept {
    if (const Member* member = Member::of(route); has_joined(member)) {
        parts_.poster.probe(*member);
    }
}

void ConnectionCarrier::forget(Route& route) noexcept {
    Member* member = Member::of(route);
    if (member == nullptr) {
        return;
    }
    member->released = {};
    if (member->connection == nullptr) {
        member->stage = Stage::idle;
    } else if (route.in_flight()) {
        parts_.poster.queue().retire(*member->connection->lane);
    }
    parts_.context.service_of(*member).forget(*member);
    parts_.context.request_review();
}

void ConnectionCarrier::hold_peers() noexcept {
    for (const Member& member : members_) {
        if (member.connection != nullptr || member.is_listed()) {
            member.route->peer->hold();
        }
    }
    parts_.context.policy.for_each_unburied<Connection>([](const Connection& each) { each.hold_peers(); });
    parts_.poster.queue().hold_peers();
    for (const auto& service : parts_.context.services) {
        service->hold_peers();
    }
}

void ConnectionCarrier::on_timer(Instant now) noexcept {
    if (now < no_tick_before_) {
        parts_.context.host.wake_at(no_tick_before_);
        return;
    }
    parts_.context.ticker.on_timer(now, [&] {
        const bool goes_on = parts_.upkeep.tick();
        if (const Duration shift = parts_.context.policy.take_shift(); shift != Duration{}) {
            no_tick_before_ = now + ConnectionContext::kRules.tick + shift;
        }
        return goes_on;
    });
}

void ConnectionCarrier::on_event() noexcept {
    if (parts_.context.policy.has_closed()) {
        parts_.context.request_work();
    }
}

void ConnectionCarrier::on_handshake(Route& route, const ControlMessage& control) noexcept {
    Member* member = kind_for(route.address()) ? member_for(route) : nullptr;
    if (member == nullptr) {
        return;
    }
    parts_.context.request_work();
    const bool answers_latest = control.epoch == member->epoch;
    if (control.kind == ControlKind::request) {
        on_request(*member, control);
    } else if (control.kind == ControlKind::release) {
        on_release(*member, control);
    } else if (control.kind == ControlKind::leave) {
        parts_.handshaker.on_leave(*member, parts_.table.find(*member), control);
    } else if (control.kind == ControlKind::released) {
        member->released = answers_latest ? QueuePairEnd{} : member->released;
    } else if (member->stage == Stage::asking && answers_latest && !member->connection->lane->failed) {
        on_answer(*member, control);
    }
}

void ConnectionCarrier::on_request(Member& member, const ControlMessage& request) noexcept {
    TransportService& service = parts_.context.service_of(member);
    if (request.epoch >= member.far_epoch && request.link == service.kind()) {
        member.far_epoch = request.epoch;
        service.on_request(member, request);
    }
}

void ConnectionCarrier::on_release(Member& member, const ControlMessage& release) noexcept {
    parts_.context.adapter.send_control(*member.route,
                                        {.kind = ControlKind::released, .epoch = release.epoch});
    const bool is_latest = release.epoch >= member.far_epoch;
    member.far_epoch = std::max(member.far_epoch, release.epoch);
    parts_.context.service_of(member).on_release(member, release, is_latest);
}

void ConnectionCarrier::on_answer(Member& member, const ControlMessage& answer) noexcept {
    Connection& connection = *member.connection;
    if (answer.kind == ControlKind::accept) {
        if (parts_.handshaker.on_accept(member, answer)) {
            return;
        }
        if (!connection.far) {
            parts_.admission.count_refusal(member, is_transient(parts_.context.last_error));
        }
        parts_.upkeep.close(connection, Upkeep::Ending::broken);
        return;
    }
    connection.on_refusal(member, answer.kind);
    if (answer.kind == ControlKind::stale) {
        parts_.context.last_failure = try_concat("the far end of its connection vanishes");
        parts_.upkeep.close(connection, Upkeep::Ending::broken);
    } else {
        parts_.admission.on_refusal(member, answer);
    }
}

std::string ConnectionCarrier::waits_for(const Route& route) const {
    const Member* member = Member::of(route);
    switch (member == nullptr ? Stage::idle : member->stage) {
        case Stage::sounding:
            return "an answer, before it gets a queue pair (TRUNKLINE_QP_BUDGET)";
        case Stage::wanting:
            return "a queue pair (TRUNKLINE_QP_BUDGET)";
        case Stage::asking:
            return "a handshake";
        case Stage::resting:
            return concat("another try, because ", parts_.context.last_failure);
        case Stage::joined:
            return route.oldest == nullptr ? "" : "an acknowledgement";
        case Stage::idle:
            break;
    }
    return {};
}

}  // namespace tl::srq
