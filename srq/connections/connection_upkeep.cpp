// Who gets a connection and who loses one: the queue at the budget, eviction, closing, and the tick that
// retires, repeats and notices stalls. Time is counted in ticks, which stop when the endpoint does.
#include <algorithm>

#include "srq/connections/connected_link.hpp"

namespace tl::srq {
namespace {

constexpr uint32_t kStallTicks = 10;
constexpr uint32_t kMostStallDoublings = 8;
constexpr uint8_t kFailuresWithoutRest = 2;
constexpr uint32_t kLongestRest = 25;
constexpr uint8_t kMostRefusalDoublings = 6;
constexpr uint16_t kMostSetbackDoublings = 7;

bool has_requests_of(const Connection& connection, const Route* route) noexcept {
    return connection.lane->any_request([&](const Lane::Request& request) { return request.route == route; });
}

// It cannot be replayed. No frame is ever ahead of it, so it waits only for the fabric, which gives up by
// itself.
bool awaits_atomic(const Lane& lane) noexcept {
    return lane.any_request([](const Lane::Request& request) {
        return request.kind == Lane::Request::Kind::atomic && !request.route->lost;
    });
}

}  // namespace

void ConnectedLink::request_work() noexcept {
    rail_.defer(*this);
    start_ticking();
}

void ConnectedLink::request_review() noexcept {
    needs_review_ = true;
    request_work();
}

void ConnectedLink::start_ticking() noexcept {
    if (!std::exchange(ticking_, true)) {
        next_tick_ = host_.now() + kTick;
        host_.wake_at(next_tick_);
    }
}

void ConnectedLink::enqueue(Member& member) noexcept {
    if (!member.queued) {
        member.queued = true;
        queued_.push(member);
    }
}

void ConnectedLink::add_timer(Member& member) noexcept {
    if (!member.timed) {
        member.timed = true;
        timed_.push(member);
        start_ticking();
    }
}

void ConnectedLink::start_wanting(Member& member) noexcept {
    if (member.evicted) {
        member.evicted = false;
        table_.regret();
    }
    member.stage = Stage::wanting;
    member.denied = false;
    member.insists = member.insists || !rail_.has_datagrams_to(member.route->address());
    rail_.listener().want_after(*member.route, 0);
    enqueue(member);
    request_work();
}

void ConnectedLink::after_poll() noexcept {
    if (std::exchange(needs_review_, false)) {
        table_.for_each([&](Connection& connection) { review(connection); });
    }
    if (trunks_ != nullptr && !trunks_->work()) {
        table_.shrink();
        evict(table_.next_to_go(tick_, false));
    }
    if (table_.has_graves()) {
        table_.bury(tick_);
        table_.for_each([&](Connection& connection) {
            if (connection.backlogged) {
                post_backlog(connection);
            }
        });
    }

    serve_queue();
}

void ConnectedLink::on_event() noexcept {
    if (table_.has_graves()) {
        request_work();
    }
}

void ConnectedLink::serve_queue() noexcept {
    bool yields = false;
    bool lacks_room = false;
    queued_.consume([&](Member& member) {
        if (member.petition) {
            serve_petition(member);
        }
        if (member.stage == Stage::wanting) {
            serve_want(member);
        }
        member.queued = false;
        if (member.petition || member.stage == Stage::wanting) {
            enqueue(member);
            lacks_room = true;
            // Pairs that wait for each other's budgets could form a circle, but not one of falling ranks.
            yields = yields || (member.petition && member.route->peer->rank < host_.own_address().rank);
        }
    });
    if (lacks_room && !table_.has_room() && !table_.has_graves()) {
        if (Connection* victim = table_.next_to_go(tick_, yields)) {
            ++host_.counters().qp_budget_hits;
            evict(victim);
        }
    }
}

void ConnectedLink::serve_want(Member& member) noexcept {
    Connection* connection = table_.find(key_of(member));
    if (connection == nullptr && table_.finds_room()) {
        connection = make_connection(member);
        if (connection == nullptr && table_.has_room()) {
            count_refusal(member, is_transient(last_error_));
            retry_after_failure(member);
            return;
        }
    }
    if (connection != nullptr && !connection->draining) {
        start_asking(member, *connection);
    } else if (!member.insists) {
        if (connection == nullptr) {
            make_room_politely(1);
        }
        deny(member);
    }
}

// After a refusal the table has room unless taking turns with its other connections would help.
Connection* ConnectedLink::make_connection(Member& member) noexcept {
    Connection* connection = table_.make(key_of(member), tick_);
    if (connection == nullptr) {
        last_error_ = errno;
        last_failure_ =
            concat("this rank's adapter refuses a queue pair (", verbs::error_text(last_error_), ")");
        if (is_exhaustion(last_error_) && table_.has_room() && trunks_ != nullptr) {
            trunks_->shrink();
        }
    } else if (connection->kind() == LinkKind::rc) {
        connection->partner = &member;
    }
    return connection;
}

void ConnectedLink::make_room_politely(uint32_t weight) noexcept {
    evict(table_.deny(weight));
}

void ConnectedLink::deny(Member& member) noexcept {
    member.stage = Stage::idle;
    member.denied = true;
    member.refusals = std::min(member.refusals, kMostRefusalDoublings);
    rail_.listener().want_after(*member.route, network::kFramesToEarn << member.refusals);
    request_work();  // a transfer that was told to wait must be asked again
}

// A peer that answers keepalives is never given up for its silence, so what waits for its connection needs an
// end of its own: transient refusals count as failures once their rests add up to the peer timeout.
void ConnectedLink::count_refusal(Member& member, bool transient) noexcept {
    if (!transient) {
        ++member.failures;
        return;
    }
    member.setbacks += member.setbacks != UINT16_MAX ? 1 : 0;
    const int longest_rests = member.setbacks - kMostSetbackDoublings;
    const Duration rested = longest_rests * (1 << kMostSetbackDoublings) * kTick;
    if (member.insists && rested >= host_.settings().peer_timeout) {
        member.failures = kMostFailures;
    }
}

void ConnectedLink::rest(Member& member, uint32_t ticks) noexcept {
    member.stage = Stage::resting;
    member.denied = true;
    member.wait_ticks = static_cast<uint8_t>(ticks);
    add_timer(member);
}

void ConnectedLink::retry_after_failure(Member& member) noexcept {
    const bool is_set_back = member.setbacks != 0 && member.failures < kMostFailures;
    if (is_set_back && member.insists) {
        rest(member, 1U << std::min(member.setbacks, kMostSetbackDoublings));
    } else if (is_set_back) {
        ++member.refusals;
        deny(member);
    } else if (member.failures <= kFailuresWithoutRest) {
        start_wanting(member);
    } else if (member.failures < kMostFailures) {
        rest(member, std::min(1U << (member.failures - kFailuresWithoutRest), kLongestRest));
    } else if (rail_.has_datagrams_to(member.route->address()) || !member.route->relied_on) {
        member.stage = Stage::idle;
        host_.log().info("giving up connecting to ", member.route->address(), ", because ", last_failure_);
    } else {
        member.stage = Stage::idle;
        const unsigned tries = member.setbacks != 0 ? member.setbacks : kMostFailures;
        rail_.listener().lose(*member.route, Status::unreachable,
                              concat("cannot be connected to: ", tries, " times in a row, ", last_failure_));
    }
}

void ConnectedLink::evict(Connection* connection) noexcept {
    if (connection != nullptr) {
        connection->draining = true;
        request_review();
    }
}

void ConnectedLink::review(Connection& connection) noexcept {
    if (connection.lane->failed) {
        close(connection, Ending::broken);
        return;
    }
    std::erase_if(connection.members, [&](Member* member) {
        if (member->route->lost && !has_requests_of(connection, member->route)) {
            member->connection = nullptr;
            member->stage = Stage::idle;
        }
        return member->connection == nullptr;
    });
    const bool serves_far_side = connection.accepted && !connection.partner->route->lost;
    if (connection.members.empty() && !serves_far_side) {
        close(connection, Ending::unused);
        return;
    }
    connection.draining =
        connection.draining || (connection.asked_to_leave && table_.has_had_its_turn(connection, tick_));
    if (!connection.draining) {
        return;
    }
    if (connection.lane->in_flight() != 0) {
        queue_.retire(*connection.lane);
    } else if (!serves_far_side || connection.asked_to_leave ||
               connection.leave_ticks > 2 * table_.turn_ticks()) {
        close(connection, Ending::evicted);
    } else if (!std::exchange(connection.leave_sent, true)) {
        adapter_.send_control(*connection.partner->route,
                              {.kind = ControlKind::leave, .other = connection.far});
    }
}

void ConnectedLink::close(Connection& connection, Ending ending) noexcept {
    if (ending == Ending::released && connection.draining) {
        ending = Ending::evicted;
    }
    // A pair's eviction is counted by the side that wanted it.
    if (ending == Ending::evicted && (connection.partner == nullptr || !connection.asked_to_leave)) {
        ++host_.counters().evictions;
    }
    host_.log().debug("closing the ", connection.kind(), " connection with queue pair ",
                      connection.own.number);
    table_.end_turn(connection, tick_);
    table_.close(connection, tick_);
    if (connection.partner != nullptr && connection.members.empty()) {
        release(*connection.partner, connection.own);
    }
    for (Member* member : std::exchange(connection.members, {})) {
        Route& route = *member->route;
        const bool had_joined = std::exchange(member->stage, Stage::resting) == Stage::joined;
        member->connection = nullptr;
        release(*member, connection.own, connection.lane->in_flight() != 0);
        if (had_joined) {
            rail_.listener().disconnected(route);
        }
        member->stage = Stage::idle;
        member->broken = member->broken || (had_joined && ending == Ending::broken);
        const bool has_datagrams = rail_.has_datagrams_to(route.address());
        if (route.lost) {
            continue;
        }
        if (has_datagrams && ending != Ending::broken) {
            deny(*member);
            member->evicted = ending == Ending::evicted;
        } else if (route.oldest != nullptr || !had_joined || member->failures > kFailuresWithoutRest) {
            retry_after_failure(*member);
        }
    }
    queue_.abandon(*connection.lane);
    request_work();
}

void ConnectedLink::on_timer(Instant now) noexcept {
    if (!ticking_) {
        return;
    }
    if (now >= next_tick_) {
        ++tick_;
        next_tick_ = now + kTick;
        bool is_evicting = false;
        table_.for_each([&](Connection& connection) {
            is_evicting = is_evicting || connection.draining || connection.asked_to_leave;
            tick(connection);
        });
        timed_.consume([&](Member& member) { tick(member); });
        const bool receiver_waits = trunks_ != nullptr && trunks_->on_tick();
        needs_review_ = needs_review_ || is_evicting;
        ticking_ = receiver_waits || needs_review_ || table_.has_graves() || !queued_.empty();
        if (ticking_) {
            rail_.defer(*this);
        }
        ticking_ = ticking_ || !timed_.empty() || !queue_.empty();
    }
    if (ticking_) {
        host_.wake_at(next_tick_);
    }
}

void ConnectedLink::tick(Connection& connection) noexcept {
    Lane& lane = *connection.lane;
    if (std::exchange(connection.paused, false)) {
        post_backlog(connection);
    }
    if (connection.leave_sent || connection.leave_ticks != 0) {
        ++connection.leave_ticks;
        connection.leave_sent = false;  // the review sends it again
    }
    const bool has_moved = std::exchange(connection.head_at_tick, lane.head) != lane.head;
    if (has_moved || lane.in_flight() == 0) {
        connection.stalled_ticks = 0;
        connection.turned_away = false;
        return;
    }
    queue_.retire(lane);
    bulk_stalls_ = queue_.transfers_done() == transfers_done_at_stall_ ? bulk_stalls_ : 0;
    uint32_t doublings = lane.bulk == 0 ? 0 : bulk_stalls_;
    for (const Member* member : connection.members) {
        doublings = std::max<uint32_t>(doublings, member->stage == Stage::joined ? member->stalls : 0);
    }
    const uint32_t limit = kStallTicks << doublings;
    if (++connection.stalled_ticks > limit && holds_others_up(connection) && !awaits_atomic(lane)) {
        break_stalled(connection);
    }
}

// A stopped receiver looks like a slow fabric at first. But it does not answer the next handshake, so if the
// next connection stalls too, waiting longer is what helps.
void ConnectedLink::break_stalled(Connection& connection) noexcept {
    for (Member* member : connection.members) {
        member->stalls += member->stage == Stage::joined && member->stalls < kMostStallDoublings ? 1 : 0;
    }
    if (connection.lane->bulk != 0) {
        bulk_stalls_ = std::min(bulk_stalls_ + 1, kMostStallDoublings);
        transfers_done_at_stall_ = queue_.transfers_done();
    }
    host_.log().info("breaking the ", connection.kind(), " connection with queue pair ",
                     connection.own.number, ", which does not move");
    close(connection, Ending::broken);
}

// A stopped receiver blocks its connection for as long as it likes, which harms only those who share with it.
bool ConnectedLink::holds_others_up(const Connection& connection) const noexcept {
    const Route* first = connection.lane->at(connection.lane->head).route;
    const auto has_other_frames = [&](const Member* each) {
        return each->route != first && each->stage == Stage::joined && each->route->has_frame_for(this);
    };
    return connection.draining || queue_.full() || first->lost || connection.turned_away ||
           connection.lane->any_request(
               [&](const Lane::Request& request) { return request.route != first; }) ||
           std::ranges::any_of(connection.members, has_other_frames);
}

void ConnectedLink::tick(Member& member) noexcept {
    if (member.released) {
        repeat_release(member);
    }
    const auto is_waiting = [&] { return member.stage == Stage::asking || member.stage == Stage::resting; };
    if (is_waiting() && !member.route->lost && --member.wait_ticks == 0) {
        if (member.stage == Stage::resting) {
            start_wanting(member);
        } else if (member.tries == 0) {
            ask_anew(member);
        } else {
            ask(member);
        }
    }
    member.timed = false;
    if ((is_waiting() || member.released) && !member.route->lost) {
        add_timer(member);
    }
}

}  // namespace tl::srq
