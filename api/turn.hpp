// A lock that can be waited for until a deadline. Unlike std::timed_mutex, race detectors understand it.
#pragma once

#include <condition_variable>
#include <mutex>

#include "core/base/types.hpp"

namespace tl {

class Turn {
public:
    bool take(Instant deadline) noexcept {
        std::unique_lock lock(mutex_);
        const auto is_free = [this] { return !taken_; };
        if (deadline == os::kNever) {
            freed_.wait(lock, is_free);
        } else if (!freed_.wait_until(lock, deadline, is_free)) {
            return false;
        }
        taken_ = true;
        return true;
    }

    void give_up() noexcept {
        const std::lock_guard lock(mutex_);
        taken_ = false;
        freed_.notify_all();
    }

private:
    std::mutex mutex_;
    std::condition_variable freed_;
    bool taken_ = false;
};

}  // namespace tl
