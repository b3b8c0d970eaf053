#include "core/network/liveness.hpp"

#include "core/network/jitter.hpp"
#include "core/network/network.hpp"

namespace tl::network {
namespace {

// Silent rounds before each further step.
constexpr uint32_t kRoundsToAsk = 2;
constexpr uint32_t kRoundsToProbe = 3;
constexpr uint32_t kRoundsToWarn = 60;

constexpr int kShiftsPerRound = 32;

constexpr unsigned kSilentPeersPerStep = 8;
constexpr Duration kPauseBetweenSteps = std::chrono::milliseconds(1);

// The ticks of a doubt at which its keepalive is repeated, and at which it ends.
constexpr std::array<uint32_t, 2> kRepeatTicks{2, 10};
constexpr uint32_t kTicksToSilence = 32;

// More room than this is given back when a list is empty, since idle peers may not cost it.
constexpr size_t kSpareEntries = 64;

// Enough to empty any completion queue that the library makes.
constexpr unsigned kPollsToDrain = 1024;

template <typename Entry>
void trim(std::vector<Entry>& list) noexcept {
    if (list.empty() && list.capacity() > kSpareEntries) {
        list = std::vector<Entry>();
    }
}

int64_t seconds_in(Duration time) noexcept {
    return std::chrono::duration_cast<std::chrono::seconds>(time).count();
}

}  // namespace

void Liveness::watch(Route& route) noexcept {
    route.watched = try_append(watched_, &route);
    has_missed_routes_ = has_missed_routes_ || !route.watched;
    if (next_step_ == os::kNever) {
        // Those that wait for one busy peer would otherwise all send it their keepalives at once.
        const Duration shift =
            route.knows_us ? Duration{} : Jitter(route.token).up_to(kRound / kShiftsPerRound);
        next_step_ = network_.host().now() + kRound + shift;
        network_.host().wake_at(next_step_);
    }
}

void Liveness::await(Route& route) noexcept {
    route.awaited = true;
    if (!route.watched && !route.lost) {
        watch(route);
    }
}

void Liveness::doubt(Route& route) noexcept {
    if (route.trust == Trust::answers && !route.lost) {
        route.trust = try_append(doubts_, Doubt{&route}) ? Trust::doubted : Trust::silent;
        network_.send_control(route, {.kind = ControlKind::keepalive});
        ticker_.start();
    }
    await(route);
}

// A route that has answered and is doubted anew within a tick is listed twice, and only silent sooner.
bool Liveness::repeat_doubts() noexcept {
    for (size_t index = 0, count = doubts_.size(); index < count; ++index) {
        Route& route = *doubts_[index].route;
        if (route.trust != Trust::doubted || route.lost) {
            continue;
        }
        if (++doubts_[index].ticks == kTicksToSilence) {
            route.trust = Trust::silent;
            network_.failover().on_silence(route);  // which may lengthen the list
        } else if (std::ranges::count(kRepeatTicks, doubts_[index].ticks) != 0) {
            network_.send_control(route, {.kind = ControlKind::keepalive});
        }
    }
    std::erase_if(doubts_,
                  [](const Doubt& each) { return each.route->trust != Trust::doubted || each.route->lost; });
    trim(doubts_);
    return !doubts_.empty();
}

void Liveness::on_timer(Instant now) noexcept {
    ticker_.on_timer(now, [this] { return repeat_doubts(); });
    if (now >= next_step_) {
        step(now);
    }
    if (next_step_ != os::kNever) {
        network_.host().wake_at(next_step_);
    }
}

void Liveness::drop_peers() noexcept {
    const auto is_going = std::mem_fn(&Route::is_going);
    next_to_check_ -= std::ranges::count_if(std::span(watched_).first(next_to_check_), is_going);
    std::erase_if(watched_, is_going);
    std::erase_if(doubts_, [](const Doubt& each) { return each.route->is_going(); });
    std::erase_if(gaps_, [this](const auto& gap) { return network_.host().find_peer(gap.first)->is_going; });
    witnesses_.drop_peers();
    first_contacts_.drop_peers();
}

void Liveness::begin_round(Instant now) noexcept {
    round_start_ = now;
    rounds_per_check_ = 1 + static_cast<uint32_t>(std::exchange(steps_, 0) * kPauseBetweenSteps / kRound);
    witnesses_.begin_round();
    if (std::exchange(has_missed_routes_, false)) {
        for (Route& route : network_.routes()) {
            if (!route.watched && (route.awaited || route.oldest != nullptr)) {
                watch(route);
            }
        }
    }
}

// A loss calls the host, whose sends may lengthen the list.
void Liveness::step(Instant now) noexcept {
    if (next_to_check_ == 0) {
        begin_round(now);
    }
    ++steps_;
    for (unsigned silent = 0; next_to_check_ < watched_.size() && silent < kSilentPeersPerStep;) {
        Route& route = *watched_[next_to_check_];
        if (!route.is_side && !route.lost) {
            network_.failover().check(route);
        }
        // A lost route stays while a connection has its frames, so that a shortage finds them.
        // Guests are awaited in turns, and one that has missed a turn keeps it.
        const bool is_in_doubt = route.is_to_guest() && !route.is_side && route.trust != Trust::answers;
        route.watched = route.oldest != nullptr || ((route.awaited || is_in_doubt) && !route.lost);
        route.awaited = false;
        if (route.watched) {
            ++next_to_check_;
            silent += check(route, now) ? 1 : 0;
        } else {
            watched_[next_to_check_] = watched_.back();
            watched_.pop_back();
        }
    }
    next_step_ = now + kPauseBetweenSteps;
    if (next_to_check_ == watched_.size()) {
        next_to_check_ = 0;
        trim(watched_);
        const bool goes_on = !watched_.empty() || has_missed_routes_ || witnesses_.has_silent_hosts();
        next_step_ = goes_on ? std::max(next_step_, round_start_ + kRound) : os::kNever;
    }
}

// Returns whether it has sent anything.
bool Liveness::check(Route& route, Instant now) noexcept {
    if (route.lost) {
        return false;
    }
    if (route.is_side) {
        network_.failover().check_side(route);
        return route.is_silent();
    }
    route.checked_round = static_cast<uint16_t>(now.time_since_epoch() / kRound);
    network_.router().nudge(route);
    const bool has_carried = std::exchange(route.carries, false);
    const bool was_heard = std::exchange(route.heard, false) || has_carried;
    if (route.trust == Trust::silent || route.awaits_address) {
        network_.send_control(route, {.kind = ControlKind::keepalive});
    } else if (was_heard && !has_carried && network_.failover().has_other_paths(route)) {
        doubt(route);  // what has come may have taken another path
    }
    if (was_heard) {
        route.silent_rounds = 0;
        return route.trust == Trust::silent;
    }
    const Duration timeout = network_.host().settings().peer_timeout;
    if (route.silent_rounds * kRound >= timeout) {
        network_.lose_peer(route, Status::unreachable,
                           try_concat("has been silent for ", seconds_in(timeout),
                                      " s, and so has its host (TRUNKLINE_PEER_TIMEOUT)"));
    } else {
        count_silence(route);
    }
    return true;
}

void Liveness::count_silence(Route& route) noexcept {
    if (route.trust == Trust::answers) {
        doubt(route);
    }
    if (!route.knows_us) {
        first_contacts_.count_round(route);
    }
    if (route.silent_rounds >= kRoundsToWarn) {
        warn_of_silence(route);
    }
    route.silent_rounds += rounds_per_check_;
    witnesses_.note_silence(route);
    if (route.silent_rounds < kRoundsToAsk) {
        return;
    }
    witnesses_.ask_about(route);
    if (route.silent_rounds >= kRoundsToProbe && network_.rail_of(route).connections() != nullptr) {
        network_.rail_of(route).connections()->probe(route);
    }
    if (route.address().host == network_.host().own_address().host) {
        look_for_myself(route);
    }
}

// One that answers late and has never done so may only be computing. FirstContacts warns of it later.
void Liveness::warn_of_silence(const Route& route) noexcept {
    if ((route.knows_us || route.address().answers_late == 0) && witnesses_.is_worth_a_warning(route)) {
        LinkHost& host = network_.host();
        host.log().warn(route.address(), " has been silent for ", seconds_in(route.silent_rounds * kRound),
                        " s, and so has its host. It may be stopped, dead or cut off, and is given up after ",
                        seconds_in(host.settings().peer_timeout), " s (TRUNKLINE_PEER_TIMEOUT)");
    }
}

void Liveness::look_for_myself(Route& route) noexcept {
    const os::Life life = os::life_of(route.address().process);
    if (life == os::Life::dead) {
        // Its last frames may still be in the completion queue.
        unsigned polls = 0;
        while (polls < kPollsToDrain && network_.rail_of(route).device().poll()) {
            ++polls;
        }
    }
    believe(route, life);
}

void Liveness::believe(Route& subject, os::Life life) noexcept {
    if (life == os::Life::dead) {
        network_.lose_peer(subject, Status::peer_gone, "has died");
    } else if (life == os::Life::alive) {
        subject.silent_rounds = 0;
    }
}

// An adapter acknowledges a frame before it is in memory, so one that fails may take some with it. Their
// sender has forgotten them. Frames that are only late have come by the next keepalive.
void Liveness::look_for_a_gap(Route& main, Sequence first_retained) noexcept {
    if (distance(main.next_in, first_retained) <= 0 || !network_.keeper().has_lost_a_rail()) {
        gaps_.erase(main.peer->rank);
        return;
    }
    try {
        const Instant now = network_.host().now();
        Gap& gap = gaps_.try_emplace(main.peer->rank, Gap{main.next_in, now}).first->second;
        if (gap.missing != main.next_in) {
            gap = {main.next_in, now};
        } else if (now - gap.since >= 2 * kRound) {
            network_.lose_peer(
                main, Status::unreachable,
                "has sent a message that this rank's adapter acknowledged, and lost as it failed");
        }
    } catch (const std::bad_alloc&) {
        return;  // the next keepalive tries again
    }
}

void Liveness::on_control(Route& from, const ControlMessage& control) noexcept {
    const bool is_keepalive =
        control.kind == ControlKind::keepalive || control.kind == ControlKind::keepalive_ack;
    if (is_keepalive && control.weight != 0) {
        if (control.epoch != network_.host().own_address().revision) {
            network_.send_control(from, {.kind = ControlKind::announcement});
        }
        look_for_a_gap(from.main(), control.end);
    }
    if (control.kind == ControlKind::keepalive) {
        network_.send_control(from, {.kind = ControlKind::keepalive_ack});
    } else if (control.kind == ControlKind::keepalive_ack) {
        network_.failover().on_keepalive_ack(from);
    } else if (control.kind == ControlKind::inquiry) {
        ControlMessage verdict = control;
        verdict.kind = ControlKind::verdict;
        verdict.life = os::life_of(control.process);
        network_.send_control(from, verdict);
    } else if (control.kind == ControlKind::verdict) {
        witnesses_.on_verdict(from.main());
        const Peer* peer = network_.host().find_peer(control.subject);
        if (peer != nullptr && peer->network_state != nullptr && peer->address.process == control.process &&
            peer->address.host == from.address().host) {
            believe(*static_cast<Route*>(peer->network_state), control.life);
        }
    }
}

}  // namespace tl::network
