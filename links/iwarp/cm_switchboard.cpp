// Does what the connection policy decides, and runs the tick that acknowledges and gives up waiting.
#include "links/iwarp/cm_switchboard.hpp"

#include "os/pipe_signal.hpp"

namespace tl::iwarp {
namespace {

using network::ConnectionPolicy;

// In ticks.
constexpr uint32_t kLongestHold = 100;  // of a request: the answer is its sender's only sign of life
constexpr uint32_t kTimeLimit = 200;    // with a far side that does not finish connecting, or does not leave

// The pool grows until each connection can have this many credits.
constexpr uint32_t kGoodShare = 16;

// A keepalive takes another peer's connection only after this many rounds of silence.
constexpr uint32_t kRoundsToInsist = 3;

// Requests to silent peers may take one place of the budget in this many.
constexpr size_t kPlacesPerSilentCall = 4;

bool has_traffic(const Partner& partner) noexcept {
    return partner.route->unsent != nullptr || partner.wants_transfer || partner.owed_a_call;
}

}  // namespace

CmSwitchboard::CmSwitchboard(srq::Adapter& adapter, network::Rail& rail, const network::Carrier& carrier,
                             ConnectionPolicy& policy, CreditPoster& poster, srq::ReceivePool& pool)
    : adapter_(adapter),
      rail_(rail),
      carrier_(carrier),
      policy_(policy),
      poster_(poster),
      pool_(pool),
      host_(adapter.host()),
      counters_(host_.counters()),
      budget_(host_, host_.budgets().qp, adapter.share().qp),
      channel_(adapter.port()),
      ticker_(host_, kRules.tick) {
    if (const int error = pool_.open(); error != 0) {
        verbs::throw_refusal("the receive pool", error);
    }
    if (!has_room()) {
        throw Error(Status::device, concat("iWARP needs ", kFirstCredits, " receive buffers, but ",
                                           adapter.port().name(), " gives ", pool_.buffers()));
    }
    host_.wakers().add(channel_.descriptor());
}

// Requests are refused first: their senders may be closing too, and wait for the answer.
CmSwitchboard::~CmSwitchboard() {
    const os::PipeSignalGuard guard;
    host_.wakers().remove(channel_.descriptor());
    channel_.stop_listening();
    for (Partner& partner : partners_) {
        partner.request = {};
    }
    policy_.destroy_all();
}

CmConnection* CmSwitchboard::find(uint32_t qp_number) const noexcept {
    const auto known = connections_.find(qp_number);
    return known == connections_.end() ? nullptr : known->second;
}

bool CmSwitchboard::needs_connection(const Partner& partner) const noexcept {
    const bool asks = !partner.said_goodbye && (has_traffic(partner) || !partner.controls.empty());
    return partner.connection == nullptr && !partner.route->lost && (partner.request || asks);
}

void CmSwitchboard::enqueue(Partner& partner) noexcept {
    if (needs_connection(partner) && (!partner.queued || partner.request)) {
        policy_.enqueue(partner);
        queue_has_changed_ = true;
        rail_.defer(carrier_);
        ticker_.start();
    }
}

// A request cannot be abandoned, and only a request can show that a silent peer answers again.
size_t CmSwitchboard::calls_left_for_the_silent() noexcept {
    size_t left = std::max<size_t>(host_.budgets().qp / kPlacesPerSilentCall, 1);
    policy_.for_each_open<CmConnection>([&](const CmConnection& each) {
        left -= left != 0 && each.stage <= Stage::requesting && each.route().is_silent() ? 1 : 0;
    });
    return left;
}

void CmSwitchboard::serve_queue() noexcept {
    if (!std::exchange(queue_has_changed_, false)) {
        return;
    }
    size_t needed = 0;
    size_t calls_left = calls_left_for_the_silent();
    policy_.serve([&](network::Applicant& applicant) {
        auto& partner = static_cast<Partner&>(applicant);
        if (partner.request && policy_.tick() - partner.requested_at >= kLongestHold) {
            turn_away(partner);
            partner.owed_a_call = true;
        }
        bool is_due = needs_connection(partner) && (partner.wait_ticks == 0 || partner.request);
        if (is_due && partner.route->is_silent()) {
            is_due = calls_left != 0;
            calls_left -= is_due ? 1 : 0;
        }
        if (is_due && has_room()) {
            make_connection(partner);
        } else if (is_due && (partner.request || has_traffic(partner) ||
                              partner.route->silent_rounds >= kRoundsToInsist)) {
            ++needed;
        }
        return needs_connection(partner);
    });
    if (needed != 0) {
        make_room(needed);
    }
}

bool CmSwitchboard::has_room() noexcept {
    if (!budget_.admits_after_recovery(connections_.size())) {
        return false;
    }
    do {
        count_buffers();
    } while ((!promises_.admits_another() || promises_.fair_share() < kGoodShare) && pool_.grow());
    return promises_.admits_another();
}

void CmSwitchboard::make_connection(Partner& partner) noexcept {
    verbs::Qp qp;
    const int refusal = srq::shedding_if_refused(adapter_, [&] {
        qp = verbs::make_rc_qp(adapter_.port(), poster_.queue().shape(), adapter_.cq(), pool_.queue());
        return qp.error();
    });
    const int error = qp ? ENOMEM : refusal;
    if (qp && add_connection(partner, std::move(qp))) {
        counters_.send_qps.add();
        partner.request ? accept(*partner.connection) : connect(*partner.connection);
    } else if (srq::is_exhaustion(error) && !connections_.empty()) {
        budget_.lower_to(connections_.size());
        host_.log().info("the adapter refuses a queue pair, so the budget falls to ", host_.budgets().qp);
    } else {
        turn_away(partner);
        rest(partner);
        if (!srq::is_transient(error)) {
            count_failure(partner,
                          try_concat("this rank's adapter refuses a queue pair (", error_text(error), ")"));
        }
    }
}

// False if memory is exhausted.
bool CmSwitchboard::add_connection(Partner& partner, verbs::Qp qp) noexcept {
    const uint32_t number = qp->qp_num;
    srq::Lane* lane = nullptr;
    try {
        poster_.make_room_for(connections_.size() + 1);
        auto made = std::make_unique<CmConnection>(partner, promises_);
        CmConnection* connection = made.get();
        connections_.emplace(number, connection);
        lane = &poster_.queue().open(qp.get(), connection);
        made->lane = lane;
        made->qp = std::move(qp);
        policy_.open(std::move(made));
        partner.connection = connection;
        return true;
    } catch (const std::bad_alloc&) {
        connections_.erase(number);
        if (lane != nullptr) {
            poster_.queue().close(*lane);
        }
        return false;
    }
}

void CmSwitchboard::make_room(size_t needed) noexcept {
    if (policy_.all_await_answers()) {
        policy_.serve([this](network::Applicant& each) {
            turn_away(static_cast<Partner&>(each));
            return true;
        });
    }
    while (auto* victim = static_cast<CmConnection*>(policy_.next_to_go(needed))) {
        victim->leaving = true;
        policy_.restart_clock(*victim);
        ++counters_.evictions;
        ++(connections_.size() >= host_.budgets().qp ? counters_.qp_budget_hits
                                                     : counters_.pinned_budget_hits);
        poster_.give_work(*victim);
    }
}

void CmSwitchboard::stop(CmConnection& connection) noexcept {
    Partner& partner = connection.partner;
    const bool broke = connection.stage == Stage::open && !connection.leaving;
    const bool lost_frames = broke && connection.route().in_flight();
    connection.stage = Stage::closing;
    policy_.close(connection);
    connection.id = {};
    verbs::break_qp(connection.qp.get());
    ticker_.start();
    partner.was_broken = partner.was_broken || broke;
    if (partner.said_goodbye) {
        rail_.listener().parted(connection.route());
    }
    if (lost_frames) {
        count_failure(partner, "its connection breaks");
    }
}

// A connection's credits and frames are its own until its last completion has been handled.
void CmSwitchboard::bury() noexcept {
    const ConnectionPolicy::Tenures dead = policy_.take_settled();
    if (dead.empty()) {
        return;
    }
    adapter_.drain();
    for (const auto& each : dead) {
        auto& connection = static_cast<CmConnection&>(*each);
        connections_.erase(connection.qp->qp_num);
        connection.qp = {};
        poster_.queue().abandon(*connection.lane);
        poster_.queue().close(*connection.lane);
        poster_.forget(connection);
        counters_.send_qps.subtract();
        counters_.incoming.subtract(connection.accepted ? 1 : 0);
        connection.partner.connection = nullptr;
        rail_.listener().disconnected(connection.route());
        enqueue(connection.partner);
    }
    poster_.give_work_to_all();  // they may have waited for the slots that are now free
}

void CmSwitchboard::rest(Partner& partner) noexcept {
    ConnectionPolicy::count_setback(partner);
    policy_.rest_after_setback(partner, os::random_word());
    ticker_.start();
}

void CmSwitchboard::count_failure(Partner& partner, std::string_view what) noexcept {
    if (ConnectionPolicy::count_failure(partner)) {
        rail_.listener().lose(*partner.route, Status::unreachable,
                              try_concat("cannot be connected to: ", ConnectionPolicy::kMostFailures,
                                         " times in a row, ", what));
    }
}

void CmSwitchboard::hold_peers() noexcept {
    for (const Partner& partner : partners_) {
        if (partner.is_listed() || partner.request) {
            partner.route->peer->hold();
        }
    }
    policy_.for_each_unburied<CmConnection>([](const CmConnection& each) { each.route().peer->hold(); });
}

void CmSwitchboard::on_timer(Instant now) noexcept {
    ticker_.on_timer(now, [this] { return tick(); });
}

bool CmSwitchboard::tick() noexcept {
    policy_.advance();
    policy_.run_timers([](const network::Applicant& each, bool /*is_due*/) { return each.wait_ticks != 0; });
    bury();
    bool goes_on = policy_.anyone_waits() || policy_.has_timers() || policy_.has_closed();
    policy_.for_each_open<CmConnection>([&](CmConnection& each) { goes_on = tick(each) || goes_on; });
    if (policy_.anyone_waits()) {
        queue_has_changed_ = true;
        rail_.defer(carrier_);
    }
    return goes_on;
}

// Returns whether it needs the next tick too.
bool CmSwitchboard::tick(CmConnection& connection) noexcept {
    if (connection.credits.owes_acknowledgement() && !connection.owes_note) {
        connection.owes_note = true;
        poster_.give_work(connection);
    }
    const bool holds_others_up =
        connection.leaving || (connection.stage == Stage::accepting && policy_.anyone_waits());
    if (holds_others_up && policy_.age_of(connection) >= kTimeLimit) {
        poster_.end(connection, "the far side does not answer, and others wait");
    }
    return holds_others_up;
}

}  // namespace tl::iwarp
