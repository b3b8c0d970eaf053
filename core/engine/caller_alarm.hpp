// Wakes a caller for what the engine's own wakers do not show: a call of `wake`, and, where the caller sleeps
// in an event loop of its own, the engine's timers and the work of other threads.
#pragma once

#include <atomic>
#include <optional>
#include <utility>

#include "os/event.hpp"

namespace tl {

class CallerAlarm {
public:
    // From any thread or signal handler.
    void wake() noexcept {
        is_woken_ = true;
        ring();
    }

    // Whether `wake` has been called since this last returned true.
    bool take_wake_up() noexcept {
        return is_woken_.load(std::memory_order_relaxed) && is_woken_.exchange(false);
    }

    // It is readable until `silence`, after which the caller must look for a wake-up.
    int event_descriptor() const noexcept { return event_.descriptor(); }
    void silence() noexcept {
        if (has_rung_.exchange(false)) {
            event_.clear();
        }
    }

    // ---- The rest is for the engine's owner.

    // Throws std::system_error.
    int loop_descriptor(const os::DescriptorSet& wakers) {
        if (!loop_) {
            Loop made;
            for (const int member : {wakers.descriptor(), event_.descriptor(), made.timer.descriptor()}) {
                made.all.add(member);
            }
            loop_ = std::move(made);
        }
        return loop_->all.descriptor();
    }

    bool has_loop() const noexcept { return loop_.has_value(); }

    void arm(os::Duration longest_sleep) noexcept {
        loop_->timer.set(longest_sleep);
        is_armed_ = true;
    }

    // Another thread may have completed something.
    void on_change() noexcept {
        if (std::exchange(is_armed_, false)) {
            ring();
        }
    }

private:
    struct Loop {
        os::DescriptorSet all;
        os::Timer timer;
    };

    // The flag comes last, so that a silence in between leaves no signal behind for good.
    void ring() noexcept {
        event_.signal();
        has_rung_ = true;
    }

    os::Event event_;
    std::atomic<bool> is_woken_ = false;
    std::atomic<bool> has_rung_ = false;
    bool is_armed_ = false;
    std::optional<Loop> loop_;
};

}  // namespace tl
