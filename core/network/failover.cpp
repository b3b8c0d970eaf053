#include "core/network/failover.hpp"

#include "core/network/network.hpp"

namespace tl::network {
namespace {

using std::chrono::seconds;

// In ticks. A peer that was only busy has answered on all paths by the end of a suspicion.
constexpr uint32_t kTicksBetweenKeepalives = 25;
constexpr uint32_t kTicksToConfirm = 175;
constexpr uint32_t kTicksOfSuspicion = 250;

// A move back waits so long for its path to drain, and any move so long for datagrams to leave the device.
constexpr uint32_t kTicksToDrain = 250;
constexpr uint32_t kTicksToSendDatagrams = 25;

// The second is longer than a carrier takes to give up, so that paths which all fail cannot take turns for
// ever.
constexpr Duration kHoldAfterSilence = seconds(1);
constexpr Duration kHoldAfterFailure = seconds(10);
constexpr Duration kLongestHold = seconds(320);

// One event moves many peers, some of them later than others.
constexpr Duration kTimeOfOneMove = seconds(10);

}  // namespace

bool Failover::applies(const Route& main) const noexcept {
    return is_on_ && main.relied_on && !main.lost;
}

bool Failover::has_other_paths(const Route& main) const noexcept {
    const Paths paths = applies(main) ? network_.rails().paths_to(main.address()) : Paths();
    return paths.end() - paths.begin() > 1;
}

bool Failover::is_fit(const Route& route) const noexcept {
    return !route.is_stale() && network_.rails().is_up(route.path, route.address());
}

std::string Failover::why_unfit(const Route& main) const noexcept {
    const RailDevice& device = network_.rail_of(main).device();
    if (!device.failure().empty()) {
        return try_concat("this rank's adapter has failed (", device.failure(), ")");
    }
    if (host_.own_address().is_down(main.path.rail)) {
        return try_concat("this rank's port is down");
    }
    return try_concat(main.is_stale() ? "its port has a new address" : "its port is down");
}

std::optional<Path> Failover::choose(const Route& main, Choice choice) const noexcept {
    for (const Path path : network_.rails().paths_to(main.address())) {
        const Route* route = network_.route_table().find(*main.peer, path);
        const bool answers = route != nullptr && route->knows_us && route->trust == Trust::answers;
        const bool is_promising = route == nullptr || (!route->is_silent() && !is_held(*route));
        const bool is_good_enough = choice == Choice::answering   ? answers
                                    : choice == Choice::promising ? is_promising
                                                                  : true;
        if (route != &main && is_good_enough &&
            (choice == Choice::any || network_.rails().is_up(path, main.address()))) {
            return path;
        }
    }
    return std::nullopt;
}

void Failover::review(Route& main) noexcept {
    if (main.lost) {
        return;
    }
    network_.route_table().for_each_side(*main.peer, [&](Route& side) {
        if (side.is_stale()) {
            network_.router().retire(side);
        } else if (!is_fit(side)) {
            network_.router().withdraw(side);
        }
    });
    if (is_fit(main)) {
        return;
    }
    const bool is_gone = network_.keeper().is_gone(main.path.rail);
    std::optional<Path> to = choose(main, Choice::promising);
    to = to ? to : choose(main, is_gone || main.is_stale() ? Choice::any : Choice::any_that_is_up);
    if (to && (is_on_ || main.is_stale())) {
        begin(main, *to, why_unfit(main), true);
    } else if (is_gone && main.relied_on) {
        network_.lose_peer(main, Status::unreachable, network_.rail_of(main).failure_text());
    }
}

void Failover::probe(Route& main, bool only_better) noexcept {
    for (const Path path : network_.rails().paths_to(main.address())) {
        if (path == main.path && only_better) {
            return;
        }
        if (path == main.path || host_.own_address().is_down(path.rail)) {
            continue;
        }
        // The answer brings the peer's address, if that has changed.
        const bool may_be_up_again = main.address().is_down(path.far_port) && only_better;
        Route* route = may_be_up_again ? &main : network_.router().route_on(*main.peer, path);
        if (route == nullptr || (only_better && is_held(*route))) {
            continue;
        }
        if (route->is_side && route->trust == Trust::answers) {
            network_.doubt(*route);
        } else {
            network_.send_control(*route, {.kind = ControlKind::keepalive});
        }
    }
}

void Failover::check(Route& main) noexcept {
    if (!main.leaving && !is_fit(main)) {
        review(main);
    }
    if (main.is_silent()) {
        on_silence(main);
    } else if (applies(main) && !main.leaving) {
        probe(main, true);
    }
}

// A stripe that stands still for two rounds is interrupted, and goes on by the other routes.
void Failover::check_side(Route& side) noexcept {
    if (side.is_silent()) {
        network_.send_control(side, {.kind = ControlKind::keepalive});
    }
    const bool has_carried = std::exchange(side.carries, false);
    if (!network_.router().has_transfers(side)) {
        return;
    }
    network_.liveness().await(side);
    if (!has_carried && side.is_silent()) {
        network_.router().withdraw(side);
    } else if (!has_carried) {
        network_.doubt(side);
    }
}

// Also where frames may not move, since a call that TCP refuses proves a death.
void Failover::on_silence(Route& route) noexcept {
    if (!route.is_side && route.relied_on && !route.lost && !route.leaving) {
        probe(route, false);
    }
}

void Failover::on_keepalive_ack(Route& route) noexcept {
    Route& main = route.main();
    if (!route.is_side || !applies(main) || main.leaving || !is_fit(route)) {
        return;
    }
    if (!main.is_silent()) {
        const Paths paths = network_.rails().paths_to(main.address());
        if (std::ranges::find(paths, route.path) < std::ranges::find(paths, main.path) && !is_held(route)) {
            begin(main, route.path, try_concat("that path works again"), false);
        }
        return;
    }
    try {
        const uint32_t ticks = suspicions_.try_emplace(main.peer->rank).first->second;
        ticker_.start();
        if (ticks >= kTicksToConfirm) {
            hold(main, kHoldAfterSilence);
            begin(main, choose(main, Choice::answering).value_or(route.path),
                  try_concat("it does not answer there"), true);
        }
    } catch (const std::bad_alloc&) {
        return;  // the next round tries again
    }
}

bool Failover::tick_suspicion(Route& main, uint32_t ticks) noexcept {
    if (!main.is_silent() || main.leaving || main.lost) {
        return false;
    }
    if (ticks == kTicksToConfirm) {
        probe(main, false);
    } else if (ticks % kTicksBetweenKeepalives == 1 && ticks < kTicksToConfirm) {
        network_.send_control(main, {.kind = ControlKind::keepalive});
    }
    return ticks < kTicksOfSuspicion;
}

bool Failover::on_failure(Route& route, std::string_view why) noexcept {
    if (route.leaving) {
        return true;
    }
    hold(route, kHoldAfterFailure);
    if (route.is_side) {
        return true;
    }
    const std::optional<Path> to = applies(route) ? choose(route, Choice::promising) : std::nullopt;
    if (to) {
        begin(route, *to, try_concat("it ", why), true);
    }
    return to.has_value();
}

void Failover::hold(const Route& route, Duration least) noexcept {
    try {
        const Instant now = host_.now();
        Hold& hold = holds_[&route];
        const bool is_again = hold.length != Duration{} && now < hold.until + kLongestHold;
        hold.length = std::clamp(is_again ? 2 * hold.length : least, least, kLongestHold);
        hold.until = now + hold.length;
    } catch (const std::bad_alloc&) {
        return;  // it is only tried sooner
    }
}

bool Failover::is_held(const Route& route) const noexcept {
    const auto found = holds_.find(&route);
    return found != holds_.end() && host_.now() < found->second.until;
}

void Failover::begin(Route& main, Path to, std::string cause, bool is_forced) noexcept {
    try {
        moves_.insert_or_assign(main.peer->rank, Move{to, std::move(cause), 0, is_forced});
    } catch (const std::bad_alloc&) {
        return;  // the next round tries again
    }
    ticker_.start();
    network_.router().leave(main);
    if (is_forced) {
        network_.router().withdraw(main);
    }
}

void Failover::on_timer(Instant now) noexcept {
    ticker_.on_timer(now, [this] {
        const auto main_of = [this](Rank rank) -> Route& {
            return *static_cast<Route*>(host_.find_peer(rank)->network_state);
        };
        for (auto each = suspicions_.begin(); each != suspicions_.end();) {
            each = tick_suspicion(main_of(each->first), ++each->second) ? std::next(each)
                                                                        : suspicions_.erase(each);
        }
        for (auto each = moves_.begin(); each != moves_.end();) {
            each = tick(main_of(each->first), each->second) ? std::next(each) : moves_.erase(each);
        }
        return !suspicions_.empty() || !moves_.empty();
    });
}

void Failover::drop_peers() noexcept {
    const auto is_going = [this](const auto& entry) { return host_.find_peer(entry.first)->is_going; };
    std::erase_if(moves_, is_going);
    std::erase_if(suspicions_, is_going);
    std::erase_if(holds_, [](const auto& hold) { return hold.first->is_going(); });
}

// A datagram that has yet to be read could take its bytes from a slot that holds another frame by then.
bool Failover::is_drained(Route& main, const Move& move) noexcept {
    RailDevice& device = network_.rail_of(main).device();
    if (main.in_flight() || network_.router().has_transfers(main)) {
        if (move.is_forced) {
            network_.router().withdraw(main);
        }
        return false;
    }
    if (!move.is_forced || !device.failure().empty() || !device.is_sending_to(main)) {
        return true;
    }
    if (move.ticks < kTicksToSendDatagrams) {
        network_.send_control(main, {.kind = ControlKind::keepalive});  // its completion retires them
        return false;
    }
    device.cancel_datagrams();
    return true;
}

// One more tick follows the draining, so that writes which have been acknowledged are also in memory.
bool Failover::tick(Route& main, Move& move) noexcept {
    if (!main.leaving || main.lost) {
        return false;
    }
    // A paused peer would still carry out a write that waits in its socket, after later ones.
    move.is_forced =
        (++move.ticks >= kTicksToDrain && !network_.router().has_transfers(main)) || move.is_forced;
    const bool is_empty = is_drained(main, move);
    if (!std::exchange(move.was_drained, is_empty) || !is_empty) {
        return true;
    }
    Route* next = network_.router().route_on(*main.peer, move.to);
    if (next == nullptr) {
        return true;
    }
    tell(main, *next, move.cause);
    network_.router().hand_over(main, *next, move.is_forced);
    if (!is_fit(*next)) {
        review(*next);  // which may replace `move`
    }
    return next->leaving;
}

void Failover::tell(const Route& from, const Route& to, std::string_view cause) noexcept {
    if (!from.relied_on) {
        return;
    }
    ++host_.counters().failovers;
    const Instant now = host_.now();
    const bool is_news = now >= quiet_until_[from.path.rail][to.path.rail];
    quiet_until_[to.path.rail][from.path.rail] = {};
    quiet_until_[from.path.rail][to.path.rail] = now + kTimeOfOneMove;
    try {
        const RailDevice& device = network_.rail_of(to).device();
        const std::string text = concat("traffic moves from ", network_.rail_of(from).device().name(), " to ",
                                        device.name(), is_news ? ", first that for " : " for ", to.address(),
                                        ", at ", device.port_of(to.address(), to.path.far_port), ": ", cause);
        is_news ? host_.log().warn(text) : host_.log().info(text);
    } catch (const std::bad_alloc&) {
        return;
    }
}

}  // namespace tl::network
