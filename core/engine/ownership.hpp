// Which thread may use the engine: the caller's, or the service thread.
//
// The caller announces itself with a plain store and then loads `attention`. The service thread sets a bit
// there, has every thread pass a barrier, and then loads the announcement. One of the two must see the
// other, so the caller needs no fence of its own. Whenever a bit is set, both sides meet at the lock. On a
// thread-safe endpoint one always is.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/engine/biased_lock.hpp"
#include "core/engine/caller_alarm.hpp"

namespace tl {

class Ownership {
public:
    Ownership(bool thread_safe, bool has_service_thread);

    // For fast paths. Whatever this returns, leave_plainly or a whole Entry must follow.
    [[gnu::always_inline]] bool enter_plainly() noexcept {
        inside_.store(true, std::memory_order_relaxed);
        // Keeps the compiler from swapping the store and the load; the other side's barrier does the rest.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        // Acquire: what the service thread did before it cleared its bit.
        return attention_.load(std::memory_order_acquire) == 0;
    }

    // Release: this call's work, for a service thread that then finds the caller outside.
    [[gnu::always_inline]] void leave_plainly() noexcept { inside_.store(false, std::memory_order_release); }

    // The caller's hold on the engine, for one call.
    class Entry {
    public:
        [[gnu::always_inline]] explicit Entry(Ownership& ownership) noexcept
            : ownership_(ownership), locked_(!ownership.enter_plainly()) {
            if (locked_) [[unlikely]] {
                ownership.enter_by_lock();
            }
        }
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        [[gnu::always_inline]] ~Entry() {
            if (locked_) [[unlikely]] {
                ownership_.leave_by_lock();
            } else {
                ownership_.leave_plainly();
            }
        }

        // No other caller is likely to be waiting.
        bool is_alone() const noexcept { return !locked_ || ownership_.lock_.is_favoured(); }

    private:
        Ownership& ownership_;
        bool locked_;
    };

    // ---- A caller that sleeps on the wakers does so outside its Entry. It calls these inside one. Meanwhile
    // the service thread stands by, and any other caller's Entry makes `sleeper_descriptor` readable.
    void begin_sleep() noexcept { sleep_ = Sleep::beginning; }
    void end_sleep() noexcept;
    int sleeper_descriptor() const noexcept { return sleeper_event_ ? sleeper_event_->descriptor() : -1; }

    // Once it is armed, any other caller's Entry rings it.
    CallerAlarm& alarm() noexcept { return alarm_; }

    // ---- For the service thread.
    // Lets a caller enter without an atomic instruction from now on, if the kernel has the barrier.
    void allow_plain_entry() noexcept;

    // Tries to take the engine. It is the service thread's until the caller comes back, which signals
    // `service_event`; but it may be used only under a lock from `hold`, which is empty from then on.
    bool take_over() noexcept;
    std::unique_lock<BiasedLock> hold() noexcept;
    bool caller_sleeps() const noexcept { return sleep_ != Sleep::awake; }
    const os::Event& service_event() const noexcept { return service_event_; }

private:
    enum Attention : uint8_t { always_lock = 1, taken_over = 2 };
    enum class Sleep : uint8_t { awake, beginning, asleep, roused };

    void enter_by_lock() noexcept;
    void leave_by_lock() noexcept;
    void take_back() noexcept;
    bool is_taken_over() const noexcept { return (attention_.load() & taken_over) != 0; }

    std::atomic<bool> inside_ = false;
    // In a word of its own, or loading it would wait for the store beside it.
    alignas(uint64_t) std::atomic<uint8_t> attention_;
    Sleep sleep_ = Sleep::awake;
    BiasedLock lock_;
    os::Event service_event_;
    CallerAlarm alarm_;
    std::optional<os::Event> sleeper_event_;  // only if there may be several callers
};

}  // namespace tl
