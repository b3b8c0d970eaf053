// Who gets a connection and who gives one up, and the tick that acknowledges, retries and loses patience.
#include <bit>

#include "links/iwarp/iwarp_carrier.hpp"

namespace tl::iwarp {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(5);

// In ticks.
constexpr uint32_t kShortTurn = 4;
constexpr uint32_t kLongTurn = 40;      // of a connection that is busy
constexpr uint32_t kLongestHold = 100;  // of a request: the answer is its sender's only sign of life
constexpr uint32_t kTimeLimit = 200;    // with a far side that does not finish connecting, or does not leave
constexpr uint32_t kLinger = 2;
constexpr uint8_t kMostRestDoublings = 6;

constexpr uint8_t kMostFailures = 20;

// The pool grows until each connection can have this many credits.
constexpr uint32_t kGoodShare = 16;

// A keepalive takes another peer's connection only after this many rounds of silence.
constexpr uint32_t kRoundsToInsist = 3;

bool has_traffic(const Partner& partner) noexcept {
    return partner.route->unsent != nullptr || partner.wants_transfer || partner.owed_a_call;
}

}  // namespace

bool IwarpCarrier::needs_connection(const Partner& partner) const noexcept {
    const bool asks = !partner.said_goodbye && (has_traffic(partner) || !partner.controls.empty());
    return partner.connection == nullptr && !partner.route->lost && (partner.petition || asks);
}

void IwarpCarrier::enqueue(Partner& partner) noexcept {
    if (needs_connection(partner) && (!partner.waiting || partner.petition)) {
        if (!std::exchange(partner.waiting, true)) {
            waiting_.push_back(&partner);
        }
        queue_has_changed_ = true;
        rail_.defer(*this);
        start_ticking();
    }
}

void IwarpCarrier::serve_queue() noexcept {
    size_t needed = 0;
    // A loss calls the host, whose sends may lengthen the queue.
    for (size_t index = 0; index < waiting_.size(); ++index) {
        Partner& partner = *waiting_[index];
        if (partner.petition && tick_ - partner.petitioned_at >= kLongestHold) {
            turn_away(partner);
            partner.owed_a_call = true;
        }
        const bool rests = partner.attempts != 0 && static_cast<int32_t>(partner.rests_until - tick_) > 0;
        if (!needs_connection(partner) || (rests && !partner.petition)) {
            continue;
        }
        if (has_room()) {
            make_connection(partner);
        } else if (partner.petition || has_traffic(partner) ||
                   partner.route->silent_rounds >= kRoundsToInsist) {
            ++needed;
        }
    }
    std::erase_if(waiting_, [&](Partner* partner) {
        partner->waiting = needs_connection(*partner);
        return !partner->waiting;
    });
    if (needed != 0) {
        make_room(needed);
    }
}

bool IwarpCarrier::has_room() noexcept {
    if (!budget_.admits_after_recovery(connections_.size())) {
        return false;
    }
    do {
        promises_.set_buffers(pool_.buffers() - pool_.most_unposted());
    } while ((!promises_.admits_another() || promises_.fair_share() < kGoodShare) && pool_.grow());
    return promises_.admits_another();
}

void IwarpCarrier::make_connection(Partner& partner) noexcept {
    verbs::Qp qp;
    const int refusal = srq::shedding_if_refused(adapter_, [&] {
        qp = verbs::make_rc_qp(adapter_.port(), queue_.shape(), adapter_.cq(), pool_.queue());
        return qp.error();
    });
    const int error = qp ? ENOMEM : refusal;
    try {
        if (qp) {
            work_.reserve(std::bit_ceil(connections_.size() + 1));
            auto made = std::make_unique<CmConnection>(partner, promises_);
            made->lane = &queue_.open(qp.get(), made.get());
            made->qp = std::move(qp);
            const uint32_t number = made->qp->qp_num;
            partner.connection = connections_.emplace(number, std::move(made)).first->second.get();
        }
    } catch (const std::bad_alloc&) {
        partner.connection = nullptr;
    }
    if (partner.connection != nullptr) {
        counters_.send_qps.add();
        partner.petition ? accept(*partner.connection) : connect(*partner.connection);
    } else if (srq::is_exhaustion(error) && !connections_.empty()) {
        budget_.lower_to(connections_.size());
        host_.log().info("the adapter refuses a queue pair, so the budget falls to ", host_.budgets().qp);
    } else {
        turn_away(partner);
        rest(partner);
        if (!srq::is_transient(error)) {
            count_failure(
                partner, concat("this rank's adapter refuses a queue pair (", verbs::error_text(error), ")"));
        }
    }
}

void IwarpCarrier::make_room(size_t needed) noexcept {
    size_t on_their_way_out = 0;
    size_t unanswered = 0;
    for (const auto& [number, connection] : connections_) {
        const bool goes = connection->leaving || connection->ended || connection->stage == Stage::closing;
        on_their_way_out += goes ? 1 : 0;
        unanswered += !goes && connection->stage <= Stage::requesting ? 1 : 0;
    }
    // Endpoints whose own requests fill their budgets could wait for each other in a circle.
    if (unanswered == connections_.size()) {
        for (Partner* partner : waiting_) {
            turn_away(*partner);
        }
    }
    for (; on_their_way_out < needed; ++on_their_way_out) {
        CmConnection* idlest = nullptr;
        for (const auto& [number, connection] : connections_) {
            const uint32_t turn = connection->is_busy() ? kLongTurn : kShortTurn;
            const bool may_go = connection->takes_work() && tick_ - connection->since >= turn;
            if (may_go && (idlest == nullptr || connection->used_at < idlest->used_at)) {
                idlest = connection.get();
            }
        }
        if (idlest == nullptr) {
            return;
        }
        idlest->leaving = true;
        idlest->since = tick_;
        ++counters_.evictions;
        ++(connections_.size() >= host_.budgets().qp ? counters_.qp_budget_hits
                                                     : counters_.pinned_budget_hits);
        give_work(*idlest);
    }
}

void IwarpCarrier::stop(CmConnection& connection) noexcept {
    Partner& partner = connection.partner;
    const bool broke = connection.stage == Stage::open && !connection.leaving;
    const bool lost_frames = broke && connection.route().in_flight();
    connection.stage = Stage::closing;
    connection.since = tick_;
    connection.id = {};
    verbs::break_qp(connection.qp.get());
    start_ticking();
    partner.was_broken = partner.was_broken || broke;
    if (partner.said_goodbye) {
        rail_.listener().parted(connection.route());
    }
    if (lost_frames) {
        count_failure(partner, "its connection breaks");
    }
}

// A connection's credits and frames are its own until its last completion has been handled.
void IwarpCarrier::bury() noexcept {
    const auto is_due = [&](const auto& entry) {
        return entry.second->stage == Stage::closing && tick_ - entry.second->since >= kLinger;
    };
    if (std::ranges::none_of(connections_, is_due)) {
        return;
    }
    adapter_.drain();
    std::erase_if(connections_, [&](const auto& entry) {
        if (!is_due(entry)) {
            return false;
        }
        CmConnection& connection = *entry.second;
        connection.qp = {};
        queue_.abandon(*connection.lane);
        queue_.close(*connection.lane);
        std::erase(work_, &connection);
        counters_.send_qps.subtract();
        counters_.incoming.subtract(connection.accepted ? 1 : 0);
        connection.partner.connection = nullptr;
        rail_.listener().disconnected(connection.route());
        enqueue(connection.partner);
        return true;
    });
    for (const auto& [number, connection] : connections_) {
        give_work(*connection);  // it may have waited for the slots that are now free
    }
}

// For a random time, so that two who have turned each other away do not meet again.
void IwarpCarrier::rest(Partner& partner) noexcept {
    partner.attempts = std::min<uint8_t>(partner.attempts + 1, kMostRestDoublings);
    const uint32_t least = 1U << (partner.attempts - 1);
    partner.rests_until = tick_ + least + static_cast<uint32_t>(os::random_word() % (least + kShortTurn));
}

void IwarpCarrier::count_failure(Partner& partner, std::string_view what) noexcept {
    if (++partner.failures == kMostFailures) {
        rail_.listener().lose(*partner.route, Status::unreachable,
                              concat("cannot be connected to: ", kMostFailures, " times in a row, ", what));
    }
}

void IwarpCarrier::start_ticking() noexcept {
    if (next_tick_ == os::kNever) {
        next_tick_ = host_.now() + kTick;
        host_.wake_at(next_tick_);
    }
}

void IwarpCarrier::on_timer(Instant now) noexcept {
    if (now >= next_tick_) {
        next_tick_ = os::kNever;
        ++tick_;
        bury();
        bool goes_on = !waiting_.empty();
        for (const auto& [number, connection] : connections_) {
            goes_on = tick(*connection) || goes_on;
        }
        if (!waiting_.empty()) {
            queue_has_changed_ = true;
            rail_.defer(*this);
        }
        if (goes_on) {
            start_ticking();
        }
    }
    if (next_tick_ != os::kNever) {
        host_.wake_at(next_tick_);
    }
}

// Returns whether it needs the next tick too.
bool IwarpCarrier::tick(CmConnection& connection) noexcept {
    if (connection.stage == Stage::closing) {
        return true;
    }
    if (connection.credits.owes_acknowledgement() && !connection.owes_note) {
        connection.owes_note = true;
        give_work(connection);
    }
    const bool holds_others_up =
        connection.leaving || (connection.stage == Stage::accepting && !waiting_.empty());
    if (holds_others_up && tick_ - connection.since >= kTimeLimit) {
        end(connection, "the far side does not answer, and others wait");
    }
    return holds_others_up;
}

}  // namespace tl::iwarp
