// Makes progress while the caller computes.
//
// As long as the caller polls, the thread only looks in once per service_delay. When a whole period passes
// without a poll it takes the engine over, works until nothing is left, and sleeps on the wakers with no
// period at all. The caller's next call takes the engine back.
#pragma once

#include "core/engine/engine.hpp"
#include "core/engine/ownership.hpp"
#include "os/thread.hpp"

namespace tl {

// Looks fall on the multiples of the delay, and so at the same time in all ranks of a host. Each stops its
// rank for some microseconds, and at different times the ranks would wait for every one of them in turn.
constexpr Instant next_look(Instant now, Duration delay) noexcept {
    // A thread that has woken late, as the timers' slack has it do, must not miss the next one.
    const Duration earliest = now.time_since_epoch() + delay / 2;
    return Instant((earliest / delay + 1) * delay);
}

class ServiceThread {
public:
    ServiceThread(Engine& engine, Ownership& ownership);
    ServiceThread(const ServiceThread&) = delete;
    ServiceThread& operator=(const ServiceThread&) = delete;
    ~ServiceThread();

private:
    void run() noexcept;
    void serve() noexcept;
    bool work() noexcept;

    Engine& engine_;
    Ownership& ownership_;
    std::atomic<bool> stopping_ = false;
    os::Thread thread_;  // last, so that it starts after the rest and is joined before
};

}  // namespace tl
