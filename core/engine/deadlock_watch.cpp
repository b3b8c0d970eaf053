#include "core/engine/deadlock_watch.hpp"

#include <numeric>

namespace tl {
namespace {

constexpr std::chrono::seconds kGrowAfter{1};
constexpr std::chrono::seconds kWarnAfter{10};

}  // namespace

void DeadlockWatch::note_blocked(Instant since) noexcept {
    said_blocked_ = true;
    blocked_since_ = std::min(blocked_since_, since);
}

void DeadlockWatch::look(Instant now) noexcept {
    if (!std::exchange(said_blocked_, false)) {
        blocked_since_ = os::kNever;
    }
    // Room also returns when credit is spent on a posted receive, whose short way has no time to look.
    receiver_.refills().fetch();
    const std::optional<Rank> held = receiver_.refills().held_sender();
    if (!held) {
        still_since_ = os::kNever;
        return;
    }
    const uint64_t before = std::exchange(activity_, activity());
    if (before != activity_ || still_since_ == os::kNever) {
        still_since_ = now;
        stall_reported_ = false;
    }
    const Duration stalled = now - std::max(still_since_, blocked_since_);
    if (stalled < kGrowAfter || stall_reported_) {
        return;
    }
    if (grow(*held)) {
        still_since_ = now;
    } else if (stalled >= kWarnAfter) {
        stall_reported_ = true;
        warn_of_stall(*held);
    }
}

// Short sends, and receives of waiting messages, need no record and so are counted apart.
uint64_t DeadlockWatch::activity() const noexcept {
    const auto& started = host_.counters().operations;
    return std::accumulate(started.begin(), started.end(), reports_.state_of_records() + receiver_.taken());
}

bool DeadlockWatch::grow(Rank held) noexcept {
    if (host_.settings().unexpected_budget_chosen) {
        return false;
    }
    const uint64_t most = share_.bytes();
    if (flow_.budget() >= most) {
        return false;
    }
    if (!std::exchange(has_grown_, true)) {
        host_.log().warn("this rank is blocked while unreceived messages fill its ", flow_.budget() / kMiB,
                         " MiB and hold back ", held, ". That budget now doubles as needed, up to ",
                         most / kMiB, " MiB; set TRUNKLINE_UNEXPECTED_BUDGET higher to avoid these pauses");
    }
    flow_.raise_budget(std::min(2 * flow_.budget(), most));
    receiver_.refills().fetch();
    return true;
}

void DeadlockWatch::warn_of_stall(Rank held) const noexcept {
    const char* limit = host_.settings().unexpected_budget_chosen
                            ? "as set"
                            : "all that its share of the host's memory allows";
    host_.log().warn("this rank has been blocked for ", kWarnAfter.count(),
                     " s while unreceived messages fill its ", flow_.budget(), " bytes (", limit,
                     ") and hold back ", held,
                     ". This may be a deadlock: raise TRUNKLINE_UNEXPECTED_BUDGET, or post receives earlier");
}

}  // namespace tl
