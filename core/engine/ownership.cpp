#include "core/engine/ownership.hpp"

#include "os/thread.hpp"

namespace tl {

Ownership::Ownership(bool thread_safe, bool has_service_thread)
    : attention_(thread_safe || has_service_thread ? always_lock : 0) {
    if (thread_safe) {
        sleeper_event_.emplace();
    }
}

void Ownership::take_back() noexcept {
    // Relaxed: every call on a thread-safe endpoint comes here twice, and the lock orders the rest.
    if ((attention_.load(std::memory_order_relaxed) & taken_over) != 0) {
        attention_.fetch_and(static_cast<uint8_t>(~taken_over));
        service_event_.signal();
    }
}

void Ownership::enter_by_lock() noexcept {
    inside_.store(false, std::memory_order_release);
    // Before the lock, so that a busy service thread lets go; after it, in case that took over again.
    take_back();
    lock_.enter();
    take_back();
    if (sleeper_event_) {
        alarm_.on_change();
    }
}

void Ownership::leave_by_lock() noexcept {
    if (sleep_ == Sleep::beginning) {
        sleep_ = Sleep::asleep;
    } else if (sleep_ == Sleep::asleep && sleeper_event_) {
        sleep_ = Sleep::roused;
        sleeper_event_->signal();
    }
    lock_.leave();
}

void Ownership::end_sleep() noexcept {
    if (std::exchange(sleep_, Sleep::awake) == Sleep::roused) {
        sleeper_event_->clear();
    }
}

void Ownership::allow_plain_entry() noexcept {
    if (!os::register_for_barriers()) {
        return;
    }
    const std::lock_guard lock(lock_);
    if (sleeper_event_) {
        lock_.allow_favour();
    } else {
        attention_.fetch_and(static_cast<uint8_t>(~always_lock));
    }
}

bool Ownership::take_over() noexcept {
    const std::unique_lock lock(lock_, std::try_to_lock);
    if (!lock) {
        return false;
    }
    if ((attention_.fetch_or(taken_over) & always_lock) != 0) {
        return true;
    }
    if (os::barrier_all_threads() && !inside_.load(std::memory_order_acquire)) {
        return true;
    }
    attention_.fetch_and(static_cast<uint8_t>(~taken_over));
    return false;
}

std::unique_lock<BiasedLock> Ownership::hold() noexcept {
    // Locking would end the favour of a caller that has come back.
    std::unique_lock lock(lock_, std::defer_lock);
    if (is_taken_over()) {
        lock.lock();
    }
    if (lock && !is_taken_over()) {
        lock.unlock();
    }
    return lock;
}

}  // namespace tl
