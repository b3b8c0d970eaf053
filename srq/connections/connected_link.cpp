// Posting frames and transfers on connections that exist.
#include "srq/connections/connected_link.hpp"

namespace tl::srq {

ConnectedLink::ConnectedLink(Adapter& adapter, network::Rail& rail, std::unique_ptr<TrunkReceiver> trunks)
    : adapter_(adapter),
      rail_(rail),
      host_(adapter.host()),
      queue_(adapter, *this),
      neighbours_([this] { return host_.now(); }),
      trunks_(std::move(trunks)),
      table_(adapter, rail, queue_) {}

std::optional<LinkKind> ConnectedLink::kind_for(const Address& address) const noexcept {
    for (const LinkKind kind : {LinkKind::xrc, LinkKind::rc}) {
        if (adapter_.links().has(kind) && address.links.has(kind)) {
            return kind;
        }
    }
    return std::nullopt;
}

Connection::Key ConnectedLink::key_of(const Member& member) const noexcept {
    const Address& address = member.route->address();
    if (kind_for(address) == LinkKind::xrc) {
        return {LinkKind::xrc, NetworkAddress::of(address).node};
    }
    return {LinkKind::rc, number(address.rank)};
}

Member* ConnectedLink::member_for(Route& route) noexcept {
    if (Member::of(route) == nullptr) {
        try {
            route.states.attach(members_.add());
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
        Member::of(route)->route = &route;
    }
    return Member::of(route);
}

inline bool ConnectedLink::can_post(const Connection& connection) const noexcept {
    return !connection.draining && !connection.paused && queue_.has_room_for_frame(*connection.lane);
}

void ConnectedLink::send(Route& route) noexcept {
    Member* member = Member::of(route);
    if (member != nullptr && member->stage == Stage::joined && ticking_ && route.unsent->next == nullptr &&
        can_post(*member->connection)) [[likely]] {
        Lane& lane = *member->connection->lane;
        const network::Frame& frame = route.take();
        if (frame.size_class != network::BufferedFrame::kClass) [[likely]] {
            queue_.post_frame(lane, route, frame, member->pools[frame.size_class]);
        } else {
            queue_.chain_frame(lane, route, frame, member->pools);
            queue_.post_chain(lane);
        }
    } else {
        send_slowly(route);
    }
}

[[gnu::noinline]] void ConnectedLink::send_slowly(Route& route) noexcept {
    Member* member = member_for(route);
    if (member == nullptr) {
        return;  // the next frame tries again
    }
    if (member->stage == Stage::joined) {
        post_backlog(*member->connection);
    } else if (member->stage == Stage::idle) {
        start_wanting(*member);
    }
}

// One frame from each member in turn.
void ConnectedLink::post_backlog(Connection& connection) noexcept {
    start_ticking();
    const size_t count = connection.members.size();
    connection.backlogged = false;
    for (size_t passed_over = 0; passed_over < count; ++connection.next_to_post) {
        Member& member = *connection.members[connection.next_to_post % count];
        if (member.stage != Stage::joined || !member.route->has_frame_for(this)) {
            ++passed_over;
        } else if (can_post(connection)) {
            queue_.chain_frame(*connection.lane, *member.route, member.route->take(), member.pools);
            passed_over = 0;
        } else {
            connection.backlogged = true;
            starved_ = starved_ || queue_.full();
            break;
        }
    }
    queue_.post_chain(*connection.lane);
}

void ConnectedLink::frames_sent(Route& route, network::Sequence last) noexcept {
    Member::of(route)->got_through();
    rail_.listener().acknowledge(route, last);
    if (route.lost) [[unlikely]] {
        request_review();
    }
}

void ConnectedLink::transfer_done(Route& route) noexcept {
    Member::of(route)->got_through();
}

void ConnectedLink::lane_moved(Lane& lane) noexcept {
    auto& connection = *static_cast<Connection*>(lane.owner);
    if (starved_) [[unlikely]] {
        // Those that hold fewer slots than this one go first.
        starved_ = false;
        table_.for_each([&](Connection& other) {
            if (other.backlogged && other.lane->in_flight() <= lane.in_flight() && &other != &connection) {
                post_backlog(other);
            } else if (other.backlogged) {
                starved_ = true;
            }
        });
    }
    if (connection.backlogged) {
        post_backlog(connection);
    }
    if (connection.draining || connection.asked_to_leave) [[unlikely]] {
        request_review();
    } else if (!queued_.empty()) [[unlikely]] {
        request_work();
    }
}

void ConnectedLink::lane_failed(Lane& lane, Route* culprit, const char* cause) noexcept {
    const auto& connection = *static_cast<Connection*>(lane.owner);
    host_.log().info("the ", connection.kind(), " connection with queue pair ", connection.own.number,
                     " has broken: ", cause);
    if (culprit != nullptr) {
        ++Member::of(*culprit)->failures;
        last_failure_ = concat("its connection breaks (", cause, ")");
    }
    request_review();
}

void ConnectedLink::hurry(Route& route) noexcept {
    const Member* member = Member::of(route);
    if (route.oldest == nullptr) {
        // What it waits for is in the hands of the others.
        table_.for_each([&](Connection& connection) { queue_.retire(*connection.lane); });
    } else if (member != nullptr && member->stage == Stage::joined) {
        queue_.retire(*member->connection->lane);
    }
}

uint16_t ConnectedLink::want(Route& route) noexcept {
    Member* member = member_for(route);
    if (member == nullptr) {
        return network::kFramesToEarn;
    }
    if (member->stage == Stage::idle && member->failures < kMostFailures) {
        start_wanting(*member);
    }
    return 0;
}

Started ConnectedLink::start(Route& route, const Transfer& transfer) noexcept {
    Member* member = member_for(route);
    if (member == nullptr || member->failures >= kMostFailures) {
        return Started::unavailable;
    }
    if (member->stage == Stage::joined && !member->connection->draining) [[likely]] {
        return start_on(*member->connection, *member, transfer);
    }
    // Frames can stand in for a copy, but not for the adapter's atomics.
    const bool is_copy = transfer.is_copy();
    if (is_copy && member->denied && rail_.has_datagrams_to(route.address())) {
        return Started::unavailable;
    }
    if (member->stage == Stage::idle) {
        start_wanting(*member);
    }
    member->insists = member->insists || !is_copy;
    return Started::later;
}

Started ConnectedLink::start_on(Connection& connection, Member& member, const Transfer& transfer) noexcept {
    start_ticking();
    Lane& lane = *connection.lane;
    // An atomic cannot be replayed, so it never queues behind a frame, whose receiver may be stopped.
    const auto is_frame = [](const Lane::Request& request) {
        return request.kind == Lane::Request::Kind::frame;
    };
    if (!transfer.is_copy() && lane.any_request(is_frame)) {
        connection.paused = true;
        connection.turned_away = connection.turned_away || lane.at(lane.head).route != member.route;
        queue_.retire(lane);
        return Started::later;
    }
    const Started started = queue_.start(lane, *member.route, transfer, member.pools.front());
    if (started == Started::later && lane.at(lane.head).route != member.route) {
        connection.turned_away = true;
    }
    if (!transfer.is_copy() && started != Started::later && std::exchange(connection.paused, false)) {
        post_backlog(connection);
    }
    return started;
}

void ConnectedLink::probe(Route& route) noexcept {
    const Member* member = Member::of(route);
    if (member != nullptr && member->stage == Stage::joined && member->connection->lane->in_flight() == 0) {
        start_ticking();
        queue_.post_marker(*member->connection->lane, route, member->pools.front());
    }
}

void ConnectedLink::forget(Route& route) noexcept {
    Member* member = Member::of(route);
    if (member == nullptr) {
        return;
    }
    member->petition = {};
    member->released = {};
    if (member->connection == nullptr) {
        member->stage = Stage::idle;
    } else if (route.in_flight()) {
        queue_.retire(*member->connection->lane);
    }
    // A peer that has been given up may still write, to memory that is about to go back to the caller.
    if (Connection* pair = table_.find({LinkKind::rc, number(route.peer->rank)});
        pair != nullptr && route.peer->failure != Status::peer_gone) {
        verbs::break_qp(pair->qp.get());
    }
    if (trunks_ != nullptr) {
        trunks_->on_release(route, true);
    }
    request_review();
}

std::string ConnectedLink::waits_for(const Route& route) const {
    const Member* member = Member::of(route);
    switch (member == nullptr ? Stage::idle : member->stage) {
        case Stage::wanting:
            return "a queue pair (TRUNKLINE_QP_BUDGET)";
        case Stage::asking:
            return "a handshake";
        case Stage::resting:
            return concat("another try, because ", last_failure_);
        case Stage::joined:
            return route.oldest == nullptr ? "" : "an acknowledgement";
        case Stage::idle:
            break;
    }
    return {};
}

}  // namespace tl::srq
