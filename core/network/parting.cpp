#include "core/network/parting.hpp"

#include <algorithm>

#include "core/network/network.hpp"

namespace tl::network {
namespace {

// The pause doubles up to the longest, so the rounds take about a quarter of a second in all.
constexpr unsigned kRounds = 12;
constexpr Duration kFirstPause = std::chrono::milliseconds(1);
constexpr Duration kLongestPause = std::chrono::milliseconds(32);

}  // namespace

bool Parting::say_goodbye() noexcept {
    if (rounds_ == 0) {
        tell_all(network_.host().now());
    }
    const auto& routes = network_.routes();
    while (first_unanswered_ < routes.size() && !is_owed_goodbye(routes[first_unanswered_])) {
        ++first_unanswered_;
    }
    const bool all_told = first_unanswered_ == routes.size() && network_.fabric().signals_sent();
    return all_told || next_round_ == os::kNever;
}

void Parting::on_timer(Instant now) noexcept {
    if (now < next_round_) {
        if (next_round_ != os::kNever) {
            network_.host().wake_at(next_round_);
        }
    } else if (rounds_ < kRounds) {
        tell_all(now);
    } else {
        next_round_ = os::kNever;
    }
}

bool Parting::is_owed_goodbye(const Route& route) const noexcept {
    return !route.lost && !route.parted && route.peer->rank != network_.host().own_address().rank;
}

void Parting::tell_all(Instant now) noexcept {
    for (Route& route : network_.routes()) {
        if (is_owed_goodbye(route)) {
            network_.fabric().signal(route, {.kind = SignalKind::goodbye, .end = route.next_out});
        }
    }
    next_round_ = now + std::min(kFirstPause * (1 << rounds_), kLongestPause);
    ++rounds_;
    network_.host().wake_at(next_round_);
}

void Parting::on_signal(Route& from, const Signal& signal) noexcept {
    if (signal.kind == SignalKind::farewell) {
        from.parted = true;
        return;
    }
    if (!from.lost && from.next_in != signal.end) {
        return;  // it has overtaken the last frames, and will come again
    }
    // A neighbour that used the network only for transfers may have frames on their way in shared memory.
    // That link reports its end.
    const bool is_neighbour = from.address().host == network_.host().own_address().host;
    if (!is_neighbour || from.relied_on || from.next_in != kFirstSequence) {
        network_.lose(from, Status::peer_gone, "has closed");
    }
    // The answer lets it destroy its pools, and a request that met one gone would break its neighbours'
    // trunk.
    if (!from.in_flight()) {
        from.parted = true;
        network_.fabric().signal(from, {.kind = SignalKind::farewell});
    }
}

}  // namespace tl::network
