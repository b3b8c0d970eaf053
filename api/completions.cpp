// The calls that make progress: polling, running handlers, and waiting.
#include <sched.h>

#include "api/arguments.hpp"

using namespace tl;

namespace {

using std::chrono::microseconds;

// Spinning is cheapest while the peer has a core of its own, yielding when it needs this one, and sleeping
// once the answer is clearly not near.
constexpr int kSpinsPerLook = 32;
constexpr Duration kSpinTime = microseconds(3);
constexpr Duration kYieldTime = microseconds(200);

// A shorter wait may be one turn of a loop that polls.
constexpr Duration kBlockedAfter = std::chrono::seconds(1);

// A caller that waits for its turn to sleep must still say that it is blocked.
constexpr Duration kLongestWaitForTurn = std::chrono::milliseconds(100);

// Only a sleep can tell that a signal's handler has run. Blocking signals for the rest of the wait would send
// them to other threads, where nothing can tell, so an interruptible wait returns this often instead.
constexpr Duration kLongestInterruptibleWait = std::chrono::milliseconds(100);

constexpr int kHandlerCallsPerPoll = 64;

struct Pass {
    size_t completions = 0;
    bool worked = false;
    bool handled = false;
};

// Handlers run outside any Entry, so that they can call the library.
[[gnu::noinline]] bool run_handlers(tl_endpoint& endpoint) noexcept {
    Handlers& handlers = endpoint.engine.handlers();
    for (int calls = 0;; ++calls) {
        std::optional<Handlers::Delivery> delivery;
        {
            const Ownership::Entry entry(endpoint.ownership);
            if (calls != 0) {
                handlers.finish();
            }
            const bool goes_on =
                calls < kHandlerCallsPerPoll && !endpoint.engine.guests().holds_back_handlers();
            delivery = goes_on ? handlers.next() : std::nullopt;
        }
        if (!delivery) {
            return calls != 0;
        }
        const MatchEnvelope& envelope = delivery->envelope;
        const tl_message message{0, delivery->payload.size(), number(envelope.peer), envelope.context,
                                 static_cast<uint32_t>(envelope.tag)};
        reinterpret_cast<tl_handler>(delivery->callback.function)(delivery->callback.state, &message,
                                                                  delivery->payload.data());
    }
}

[[gnu::always_inline]] inline Pass poll_once(tl_endpoint& endpoint, std::span<Completion> out) noexcept {
    Pass pass;
    {
        const Ownership::Entry entry(endpoint.ownership);
        // Looking into a ring is a cache miss, which should not come between a message and its answer.
        pass.worked = endpoint.engine.progress(out.size() == 1 && endpoint.engine.may_skip_neighbours());
        pass.completions = endpoint.engine.collect(out);
        if (!endpoint.engine.handlers().any_ready()) [[likely]] {
            return pass;
        }
    }
    pass.handled = run_handlers(endpoint);
    return pass;
}

// False if a signal ended it.
bool sleep_once(tl_endpoint& endpoint, Instant limit) noexcept {
    Engine& engine = endpoint.engine;
    {
        const Ownership::Entry entry(endpoint.ownership);
        if (!engine.arm() || engine.any_completed() || engine.handlers().any_ready()) {
            return true;
        }
        limit = std::min(limit, engine.deadline());
        endpoint.ownership.begin_sleep();
    }
    CallerAlarm& alarm = endpoint.ownership.alarm();
    const bool undisturbed = os::sleep_until(
        limit,
        {engine.wakers().descriptor(), endpoint.ownership.sleeper_descriptor(), alarm.event_descriptor()});
    alarm.silence();
    const Ownership::Entry entry(endpoint.ownership);
    endpoint.ownership.end_sleep();
    engine.wake_up();
    return undisturbed;
}

void note_blocked(tl_endpoint& endpoint, Duration waited) noexcept {
    const Ownership::Entry entry(endpoint.ownership);
    endpoint.engine.note_blocked(waited);
}

std::span<Completion> span_of(tl_completion* completions, size_t capacity) noexcept {
    return {reinterpret_cast<Completion*>(completions), completions == nullptr ? 0 : capacity};
}

}  // namespace

size_t tl_poll(tl_endpoint* endpoint, tl_completion* completions, size_t capacity) {
    return poll_once(*endpoint, span_of(completions, capacity)).completions;
}

size_t tl_wait(tl_endpoint* endpoint, tl_completion* completions, size_t capacity, int64_t timeout_us) {
    constexpr int64_t kLongestTimeout = INT64_MAX / 4000;
    const std::span<Completion> out = span_of(completions, capacity);
    Pass pass = poll_once(*endpoint, out);
    if (pass.completions != 0 || pass.handled || timeout_us == 0 || out.empty()) {
        return pass.completions;
    }
    const Instant start = os::now();
    Instant last_work = start;
    const bool forever = timeout_us < 0 || timeout_us > kLongestTimeout;
    Instant limit = forever ? os::kNever : start + microseconds(timeout_us);
    const bool would_block = limit >= start + kBlockedAfter;
    if (endpoint->is_interruptible) {
        limit = std::min(limit, start + kLongestInterruptibleWait);
    }
    for (Instant now = start; now < limit;) {
        if (endpoint->ownership.alarm().take_wake_up()) {
            return 0;
        }
        if (now - start >= kBlockedAfter) {
            note_blocked(*endpoint, now - start);
        }
        const Duration idle = now - last_work;
        if (idle >= kYieldTime) {
            // Of several callers one sleeps on the wakers, and the rest wait here for their turn.
            if (endpoint->turn_to_sleep.take(std::min(limit, now + kLongestWaitForTurn))) {
                const bool undisturbed = sleep_once(*endpoint, limit);
                endpoint->turn_to_sleep.give_up();
                if (!undisturbed && endpoint->is_interruptible) {
                    break;
                }
            }
        } else if (idle >= kSpinTime) {
            ::sched_yield();
        }
        bool worked = false;
        for (int spins = idle < kSpinTime ? kSpinsPerLook : 1; spins != 0; --spins) {
            pass = poll_once(*endpoint, out);
            if (pass.completions != 0 || pass.handled) {
                return pass.completions;
            }
            worked |= pass.worked;
        }
        now = os::now();
        last_work = worked ? now : last_work;
    }
    // The caller will wait again, but no one call of its lasts long enough to count.
    if (would_block && endpoint->is_interruptible) {
        note_blocked(*endpoint, Duration::zero());
    }
    return 0;
}

void tl_blocked(tl_endpoint* endpoint) {
    note_blocked(*endpoint, Duration::zero());
}

int tl_descriptor(tl_endpoint* endpoint) {
    const Ownership::Entry entry(endpoint->ownership);
    try {
        return endpoint->ownership.alarm().loop_descriptor(endpoint->engine.wakers());
    } catch (const std::exception& error) {
        return plain(endpoint->engine.error().set(Status::no_resource, "descriptor: ", error.what()));
    }
}

tl_status tl_arm(tl_endpoint* endpoint) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    CallerAlarm& alarm = endpoint->ownership.alarm();
    if (!alarm.has_loop()) {
        return plain(engine.error().set(Status::bad_argument, "arm: call tl_descriptor first"));
    }
    alarm.silence();
    const bool is_idle = !alarm.take_wake_up() && engine.arm();
    engine.wake_up_in_next_pass();
    const uint64_t kept = std::exchange(endpoint->kept_at_last_arm, engine.receiver().kept());
    if (!is_idle || engine.has_news_since(kept)) {
        return TL_AGAIN;
    }
    alarm.arm(engine.deadline() - engine.now());
    return TL_OK;
}

void tl_wake(tl_endpoint* endpoint) {
    endpoint->ownership.alarm().wake();
}
