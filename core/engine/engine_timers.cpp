// The engine's work that goes by the clock: the links' timers and events, checks on the peers that are
// waited for, and the reports that settings ask for.
#include "core/engine/engine.hpp"

namespace tl {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr int32_t kPassesPerLook = 128;
constexpr Duration kCheckPeriod = milliseconds(500);

// Looking at the wakers is a system call. An idle caller makes it this often; while messages flow, the
// service thread makes it instead, and only without that thread does a busy caller have to.
constexpr Duration kIdleEventPeriod = microseconds(100);
constexpr Duration kBusyEventPeriod = milliseconds(1);

}  // namespace

void Engine::keep_house() noexcept {
    passes_left_.store(kPassesPerLook, std::memory_order_relaxed);
    if (caller_present_) {
        caller_seen_.store(true, std::memory_order_relaxed);
    }
    const Instant time = now();
    if (std::exchange(worked_lately_, false)) {
        last_work_ = time;
    }
    const bool unaided = settings_.service_delay == Duration::zero();
    const Duration unchecked = time - last_event_check_;
    const bool look = (unchecked >= kIdleEventPeriod && time - last_work_ >= kIdleEventPeriod) ||
                      (unchecked >= kBusyEventPeriod && unaided);
    if (look || event_due_.load(std::memory_order_relaxed)) {
        event_due_.store(false, std::memory_order_relaxed);
        last_event_check_ = time;
        if (wakers_.any_readable()) {
            drive_each_link([](Link& link) { link.on_event(); });
        }
    }
    if (time >= deadline()) {
        run_timers(time);
    }
}

void Engine::wake_up() noexcept {
    event_due_.store(true, std::memory_order_relaxed);
    keep_house();
}

void Engine::wake_up_in_next_pass() noexcept {
    event_due_.store(true, std::memory_order_relaxed);
    passes_left_.store(0, std::memory_order_relaxed);
}

bool Engine::nudge() noexcept {
    if (wakers_.any_readable()) {
        event_due_.store(true, std::memory_order_relaxed);
    }
    // The caller's own store may overwrite this one. It is then polling, or the next nudge finds it away.
    passes_left_.store(0, std::memory_order_relaxed);
    return caller_seen_.exchange(false, std::memory_order_relaxed);
}

Instant Engine::deadline() const noexcept {
    // Only a caller can hear of a lost peer or be stalled, so the service thread sleeps through those checks.
    return std::min({link_deadline_, counter_file_.deadline(), caller_present_ ? next_check_ : os::kNever});
}

void Engine::run_timers(Instant now) noexcept {
    if (now >= link_deadline_) {
        link_deadline_ = os::kNever;
        drive_each_link([now](Link& link) { link.on_timer(now); });
        receiver_.refills().on_timer(now);
        handler_copies_.on_timer(now);
        guest_keeper_.on_timer(now);
    }
    if (now >= next_check_ && caller_present_) {
        next_check_ = now + kCheckPeriod;
        check_awaited_peers(now);
        reports_.look_for_stall(now);
        deadlock_watch_.look(now);
        chunker_.pins().look(budgets_.registration, counters_.registration_budget_hits);
    }
    counter_file_.on_timer(now);
}

void Engine::check_awaited_peers(Instant now) noexcept {
    ++check_round_;
    const auto check = [&](Peer* peer) {
        if (peer == nullptr || std::exchange(peer->check_round, check_round_) == check_round_) {
            return;
        }
        if (peers_.route(*peer)) {
            const auto driving = driving_.enter(kNoNestedDriving);
            peer->link->check(*peer, now);
        }
    };
    // An operation counts from the second round that sees it, so that passing traffic probes nobody.
    operations_.for_each_pending([&](Operation& operation) {
        if (std::exchange(operation.seen_waiting, operation.generation) != operation.generation) {
            return;
        }
        const Rank rank = operation.envelope.peer;
        if (rank != kAnyRank) {
            check(closing_ ? peers_.find(rank) : peers_.resolve(rank));
        }
    });
    chunker_.for_each([&](const Chunk& chunk) {
        if (chunk.role == Chunk::Role::flush) {
            check(chunk.peer);
        }
    });
    outbox_.for_each_backlogged([&](Peer& peer) { check(&peer); });
    guest_keeper_.check_some(check);
    one_sided_.views().sweep();
    one_sided_.views().check_owners(check);
    if (const Rank probed = receiver_.take_probed_source(); probed != kAnyRank) {
        check(peers_.resolve(probed));
    }
}

}  // namespace tl
