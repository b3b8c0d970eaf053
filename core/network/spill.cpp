#include "core/network/spill.hpp"

#include "core/network/network.hpp"

namespace tl::network {
namespace {

using Restored = RetransmitBuffers::Restored;

constexpr Duration kLongestPeriod = std::chrono::milliseconds(2560);

// Whether its oldest frame is the one that the last call saw.
bool has_stood_still(const Route& route) noexcept {
    const auto mark = static_cast<uint16_t>(route.oldest->sequence);
    return std::exchange(route.oldest->swept_as, mark) == mark;
}

}  // namespace

void Spill::on_shortage() noexcept {
    is_short_ = true;
    ticker_.start();
}

void Spill::on_timer(Instant now) noexcept {
    ticker_.on_timer(now, [&] {
        const bool was_short = std::exchange(is_short_, false);
        if (was_short && is_time_to_sweep(now)) {
            sweep();
        }
        restore();
        return was_short || has_frames_to_restore();
    });
}

bool Spill::is_time_to_sweep(Instant now) noexcept {
    const Duration elapsed = now - last_sweep_;
    if (elapsed < period_) {
        return false;
    }
    const bool has_regret = std::exchange(has_regret_, false);
    if (elapsed > 2 * kLongestPeriod) {
        period_ = kTick;
    } else {
        period_ = has_regret ? std::min(2 * period_, kLongestPeriod) : std::max(period_ / 2, kTick);
    }
    last_sweep_ = now;
    return true;
}

void Spill::sweep() noexcept {
    bool has_spilled = false;
    network_.liveness().for_each_watched([&](Route& route) {
        if (RetransmitBuffers::holds_any(route) && has_stood_still(route)) {
            has_spilled = spill(route) || has_spilled;
        }
    });
    if (has_spilled && buffers_.is_overdrawn()) {
        for (Route& route : network_.routes()) {
            if (!route.is_side) {
                RetransmitBuffers::bar(route);
            }
        }
    }
}

// A slot may go to another frame only when the device will not read it again.
bool Spill::spill(Route& route) noexcept {
    const Rail& rail = network_.rail_of(route);
    ConnectedCarrier* connections = rail.connections();
    const bool is_connected =
        connections != nullptr && (route.lost || network_.router().is_on_connection(route));
    if (is_connected && route.in_flight()) {
        connections->relinquish(route);
    }
    if (route.lost) {
        return false;
    }
    if (rail.device().is_sending_to(route)) {
        // Control messages are signalled, so its completion will retire the datagrams before it.
        network_.send_control(route, {.kind = ControlKind::keepalive});
        return false;
    }
    bool has_spilled = false;
    Frame* const first = is_connected ? route.unsent : route.oldest;
    for (Frame* frame = first; frame != nullptr; frame = frame->next) {
        has_spilled = (frame->has_slot() && buffers_.spill(route, *frame)) || has_spilled;
    }
    if (has_spilled) {
        RetransmitBuffers::bar(route);
        network_.doubt(route);
    }
    return has_spilled;
}

bool Spill::on_answer(Route& route) noexcept {
    if (route.restoring || restore(route) == Restored::done) {
        return true;
    }
    if (!try_append(restoring_, &route)) {
        return false;
    }
    route.restoring = true;
    ticker_.start();
    return true;
}

// Only a route that holds buffers can be at its share, so few are passed over.
void Spill::restore() noexcept {
    for (size_t place = 0; place < restoring_.size();) {
        Route& route = *restoring_[place];
        const Restored restored =
            route.lost || route.trust != Trust::answers ? Restored::done : restore(route);
        if (restored == Restored::no_slot) {
            return;
        }
        if (restored == Restored::done) {
            route.restoring = false;
            restoring_.erase(restoring_.begin() + static_cast<ptrdiff_t>(place));
        } else {
            ++place;
        }
    }
}

Restored Spill::restore(Route& route) noexcept {
    Restored restored = Restored::done;
    bool has_restored = false;
    for (Frame* frame = route.oldest; frame != nullptr && restored == Restored::done; frame = frame->next) {
        if (frame->is_spilled()) {
            has_regret_ = true;
            restored = buffers_.restore(route, *frame);
            has_restored = has_restored || restored == Restored::done;
        }
    }
    if (restored == Restored::done) {
        RetransmitBuffers::unbar(route);
    } else if (restored == Restored::no_slot) {
        on_shortage();
    }
    if (has_restored) {
        network_.router().offer_frames(route);
    }
    return restored;
}

}  // namespace tl::network
