#include "srq/connections/upkeep.hpp"

namespace tl::srq {
namespace {

using Stage = Member::Stage;

}  // namespace

void Upkeep::after_poll() noexcept {
    network::ConnectionPolicy& policy = context_.policy;
    if (std::exchange(context_.needs_review, false)) {
        policy.for_each_open<Connection>([&](Connection& connection) { review(connection); });
    }
    for (const auto& service : context_.services) {
        if (!service->work()) {
            table_.shrink();
            table_.evict(policy.next_to_go(1));
        }
    }
    if (policy.has_closed()) {
        table_.bury();
        policy.for_each_open<Connection>([&](Connection& connection) {
            if (connection.backlogged) {
                poster_.post_backlog(connection);
            }
        });
    }
    admission_.serve_queue();
}

void Upkeep::review(Connection& connection) noexcept {
    if (connection.lane->failed) {
        close(connection, Ending::broken);
        return;
    }
    std::erase_if(connection.members, [&](Member* member) {
        if (member->route->lost && !connection.lane->has_requests_of(*member->route)) {
            member->connection = nullptr;
            member->stage = Stage::idle;
        }
        return member->connection == nullptr;
    });
    if (connection.members.empty() && !connection.serves_far_side()) {
        close(connection, Ending::unused);
        return;
    }
    if (!connection.draining && connection.asked_to_leave && context_.policy.has_had_its_turn(connection)) {
        connection.drain();
    }
    if (!connection.draining) {
        return;
    }
    if (connection.lane->in_flight() != 0) {
        poster_.queue().retire(*connection.lane);
    } else if (connection.take_leave()) {
        close(connection, Ending::evicted);
    }
}

void Upkeep::close(Connection& connection, Ending ending) noexcept {
    if (ending == Ending::released && connection.draining) {
        ending = Ending::evicted;
    }
    if (ending == Ending::evicted && connection.is_evicted_here()) {
        ++context_.host.counters().evictions;
    }
    context_.host.log().debug("closing the ", connection.kind(), " connection with queue pair ",
                              connection.own.number);
    table_.close(connection);
    connection.on_closed();
    // A FIN behind a write that has failed must be retracted before its frames are replayed.
    poster_.queue().abandon(*connection.lane);
    for (Member* member : std::exchange(connection.members, {})) {
        dismiss(*member, connection, ending);
    }
    context_.request_work();
}

void Upkeep::dismiss(Member& member, const Connection& closed, Ending ending) noexcept {
    Route& route = *member.route;
    const bool had_joined = std::exchange(member.stage, Stage::resting) == Stage::joined;
    member.connection = nullptr;
    handshaker_.release(member, closed.own, closed.lane->in_flight() != 0);
    if (had_joined) {
        context_.listener.disconnected(route);
    }
    member.stage = Stage::idle;
    member.broken = member.broken || (had_joined && ending == Ending::broken);
    if (route.lost) {
        return;
    }
    if (context_.has_datagrams_to(member) && ending != Ending::broken) {
        admission_.deny(member);
        member.evicted = ending == Ending::evicted;
    } else if (route.oldest != nullptr || !had_joined ||
               member.failures > network::ConnectionPolicy::kFailuresWithoutRest) {
        admission_.retry_after_failure(member);
    }
}

bool Upkeep::tick() noexcept {
    network::ConnectionPolicy& policy = context_.policy;
    policy.advance();
    policy.for_each_open<Connection>([&](Connection& connection) {
        context_.needs_review = context_.needs_review || connection.draining || connection.asked_to_leave;
        tick(connection);
    });
    policy.run_timers(
        [&](network::Applicant& each, bool is_due) { return tick(static_cast<Member&>(each), is_due); });
    bool has_work = context_.needs_review || policy.has_closed() || policy.anyone_waits();
    for (const auto& service : context_.services) {
        has_work = service->on_tick() || has_work;
    }
    if (has_work) {
        context_.request_work();
    }
    return has_work || policy.has_timers() || !poster_.queue().empty();
}

void Upkeep::tick(Connection& connection) noexcept {
    connection.end_routine();  // this tick may be the last
    if (std::exchange(connection.paused, false)) {
        poster_.post_backlog(connection);
    }
    connection.on_tick();
    if (stalls_.has_stalled(connection)) {
        context_.host.log().info("breaking the ", connection.kind(), " connection with queue pair ",
                                 connection.own.number, ", which does not move");
        close(connection, Ending::broken);
    }
}

// Returns whether it needs the next tick too.
bool Upkeep::tick(Member& member, bool is_due) noexcept {
    // A silent peer's request is repeated when it answers.
    if (member.route->lost || (member.stage == Stage::asking && member.route->is_silent())) {
        return false;
    }
    if (member.released) {
        handshaker_.repeat_release(member);
    }
    if (is_due && member.stage == Stage::resting) {
        admission_.start_wanting(member);
    } else if (is_due && member.stage == Stage::asking) {
        handshaker_.ask_again(member);
    }
    return member.stage == Stage::asking || member.stage == Stage::resting || member.released;
}

}  // namespace tl::srq
