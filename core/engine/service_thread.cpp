#include "core/engine/service_thread.hpp"

#include <sched.h>

namespace tl {
namespace {

// The most work under one hold of the mutex, and so the longest that a returning caller waits.
constexpr int kPassesPerHold = 4;

// A peer that was just answered usually has more to say, and sleeping costs both sides a system call.
constexpr Duration kLinger = std::chrono::microseconds(30);

}  // namespace

ServiceThread::ServiceThread(Engine& engine, Ownership& ownership)
    : engine_(engine), ownership_(ownership), thread_("trunkline", [this] { run(); }) {}

ServiceThread::~ServiceThread() {
    stopping_ = true;
    ownership_.service_event().signal();
}

void ServiceThread::run() noexcept {
    const os::Event& event = ownership_.service_event();
    const Duration delay = engine_.settings().service_delay;
    ownership_.allow_plain_entry();
    while (true) {
        // Cleared before the flag is read, so that a stop is either seen here or ends the sleep.
        event.clear();
        if (stopping_) {
            return;
        }
        os::sleep_until(next_look(os::now(), delay), {event.descriptor()});
        if (!engine_.nudge() && ownership_.take_over()) {
            serve();
        }
    }
}

bool ServiceThread::work() noexcept {
    bool worked = false;
    for (int pass = 0; pass < kPassesPerHold; ++pass) {
        worked |= engine_.progress();
    }
    return worked;
}

void ServiceThread::serve() noexcept {
    const os::Event& event = ownership_.service_event();
    Instant linger_until{};
    bool counted = false;
    bool woken = true;
    while (true) {
        if (woken) {
            event.clear();
        }
        std::unique_lock lock = ownership_.hold();
        if (!lock || stopping_) {
            return;
        }
        if (ownership_.caller_sleeps()) {
            lock.unlock();
            os::sleep_until(os::kNever, {event.descriptor()});
            woken = true;
            continue;
        }
        const uint64_t kept = engine_.receiver().kept();
        engine_.set_caller_present(false);
        if (woken) {
            engine_.wake_up();
        }
        if (work()) {
            linger_until = os::now() + kLinger;
            engine_.counters().service_takeovers += std::exchange(counted, true) ? 0 : 1;
        }
        const bool sleeps = os::now() >= linger_until && engine_.arm();
        const Instant deadline = engine_.deadline();
        if (engine_.has_news_since(kept)) {
            ownership_.alarm().on_change();
        }
        engine_.set_caller_present(true);
        lock.unlock();
        if (sleeps) {
            os::sleep_until(deadline, {event.descriptor(), engine_.wakers().descriptor()});
        } else {
            ::sched_yield();
        }
        woken = sleeps;
    }
}

}  // namespace tl
