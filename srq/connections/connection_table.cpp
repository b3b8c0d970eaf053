#include "srq/connections/connection_table.hpp"

#include <algorithm>

namespace tl::srq {
namespace {

constexpr uint32_t kShortestTurn = 5;
constexpr uint32_t kLongestTurn = 320;
constexpr uint32_t kPacketNumbers = 1U << 24;

bool is_in_handshake(const Connection& connection) noexcept {
    return std::ranges::any_of(connection.members,
                               [](const Member* each) { return each->stage == Member::Stage::asking; });
}

bool is_idle(const Connection& connection) noexcept {
    return !connection.backlogged && connection.lane->in_flight() == 0;
}

// Changes with every request, and with every frame that a pair may have brought.
uint32_t uses_of(const Connection& connection) noexcept {
    const auto received = connection.accepted ? connection.partner->route->next_in : network::Sequence{};
    return connection.lane->tail + static_cast<uint32_t>(received);
}

}  // namespace

ConnectionTable::ConnectionTable(Adapter& adapter, network::Rail& rail, SharedSendQueue& queue)
    : adapter_(adapter),
      queue_(queue),
      counters_(adapter.host().counters()),
      budget_(adapter.host(), adapter_.host().budgets().qp, adapter.host().settings().qp_budget),
      turn_ticks_(kShortestTurn),
      pair_pool_(adapter, rail, adapter.sizes().rc_pool) {}

ConnectionTable::~ConnectionTable() {
    counters_.send_qps.now = 0;
}

Connection* ConnectionTable::find(const Connection::Key& key) noexcept {
    const auto found = open_.find(key);
    return found == open_.end() ? nullptr : &found->second;
}

verbs::Qp ConnectionTable::make_qp(LinkKind kind) noexcept {
    if (kind == LinkKind::xrc) {
        return verbs::make_xrc_sender(adapter_.port(), queue_.shape());
    }
    if (const int error = pair_pool_.open(); error != 0) {
        return verbs::Qp::failure(error);
    }
    return verbs::make_rc_qp(adapter_.port(), queue_.shape(), adapter_.cq(), pair_pool_.queue());
}

Connection* ConnectionTable::make(const Connection::Key& key, uint32_t tick) noexcept {
    verbs::Qp qp;
    const int error = shedding_if_refused(adapter_, [&] {
        qp = make_qp(key.first);
        return qp.error();
    });
    if (error != 0) {
        if (is_exhaustion(error) && counters_.send_qps.now != 0) {
            budget_.lower_to(counters_.send_qps.now);
            adapter_.host().log().info("the adapter refuses a queue pair (", verbs::error_text(error),
                                       "), so the budget is now ", adapter_.host().budgets().qp);
        }
        errno = error;
        return nullptr;
    }
    try {
        Connection& connection = open_[key];
        connection.lane = &queue_.open(qp.get(), &connection);
        connection.key = key;
        connection.own = {qp->qp_num, static_cast<uint32_t>(os::random_word() % kPacketNumbers)};
        connection.qp = std::move(qp);
        connection.qp->qp_context = &connection.flushed;
        connection.first_request = connection.lane->tail;
        connection.born = tick;
        connection.swept_uses = uses_of(connection) - 1;
        counters_.send_qps.add();
        return &connection;
    } catch (const std::bad_alloc&) {
        open_.erase(key);
        errno = ENOMEM;
        return nullptr;
    }
}

void ConnectionTable::shrink() noexcept {
    if (counters_.send_qps.now > 1) {
        budget_.lower_to(counters_.send_qps.now - 1);
    }
}

void ConnectionTable::close(Connection& connection, uint32_t tick) noexcept {
    verbs::break_qp(connection.qp.get());
    connection.lane->failed = true;
    connection.closed = tick;
    graves_.insert(open_.extract(connection.key));
}

void ConnectionTable::bury(uint32_t tick) noexcept {
    // A control message among the completions can close more.
    for (Graves dead = take_settled(tick); !dead.empty(); dead = take_settled(tick)) {
        destroy(dead);
    }
}

// A pair may have been halfway through a frame. Destroying it before that is flushed would lose the buffer.
ConnectionTable::Graves ConnectionTable::take_settled(uint32_t tick) noexcept {
    const auto is_settled = [&](const auto& grave) {
        const Connection& connection = grave.second;
        return !connection.accepted || connection.flushed.is_set || tick - connection.closed >= kFlushTicks;
    };
    if (!std::ranges::all_of(graves_, is_settled)) {
        adapter_.on_event();  // among the events may be the datagram port's, which would not come again
    }
    Graves settled;
    for (auto grave = graves_.begin(); grave != graves_.end();) {
        if (is_settled(*grave)) {
            settled.insert(graves_.extract(grave++));
        } else {
            ++grave;
        }
    }
    return settled;
}

void ConnectionTable::destroy(Graves& dead) noexcept {
    // What a pair has received, its sender has forgotten, and destroying it would discard what is unpolled.
    adapter_.drain();
    for (auto& [key, connection] : dead) {
        connection.qp = {};
    }
    // Flushed requests may have left completions, whose slots are about to be used again.
    adapter_.drain();
    for (auto& [key, connection] : dead) {
        queue_.close(*connection.lane);
        counters_.send_qps.subtract();
        counters_.incoming.subtract(connection.accepted ? 1 : 0);
    }
}

Connection* ConnectionTable::deny(uint32_t weight) noexcept {
    ++counters_.qp_budget_hits;
    if (!hysteresis_.deny(weight)) {
        return nullptr;
    }
    const auto idle = network::Hysteresis::sweep(
        open_, [](auto& entry) -> uint32_t& { return entry.second.swept_uses; },
        [](const auto& entry) { return uses_of(entry.second); });
    return idle == open_.end() ? nullptr : &idle->second;
}

bool ConnectionTable::has_had_its_turn(const Connection& connection, uint32_t tick) const noexcept {
    // The far side of a pair sees to its own turn when it is asked to leave.
    const bool was_of_use = connection.members.empty() || connection.has_carried();
    return (was_of_use && !is_in_handshake(connection)) || tick - connection.born >= turn_ticks_;
}

Connection* ConnectionTable::next_to_go(uint32_t tick, bool yield) noexcept {
    Connection* best = nullptr;
    const auto claim = [&](const Connection& connection) {
        return std::tuple(has_had_its_turn(connection, tick), is_idle(connection), tick - connection.born);
    };
    for (auto& [key, connection] : open_) {
        if (connection.draining) {
            return nullptr;
        }
        const bool may_go = has_had_its_turn(connection, tick) || (yield && is_in_handshake(connection));
        if (may_go && (best == nullptr || claim(connection) > claim(*best))) {
            best = &connection;
        }
    }
    return best;
}

void ConnectionTable::end_turn(const Connection& connection, uint32_t tick) noexcept {
    if (connection.has_carried()) {
        turn_ticks_ = kShortestTurn;
    } else if (is_in_handshake(connection) && tick - connection.born >= turn_ticks_) {
        turn_ticks_ = std::min(2 * turn_ticks_, kLongestTurn);
    }
}

}  // namespace tl::srq
