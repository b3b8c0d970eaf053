#include "core/engine/biased_lock.hpp"

#include <sched.h>

#include <thread>
#include <utility>

#include "os/thread.hpp"

namespace tl {
namespace {

constexpr uint64_t kStreakGrowth = 8;

// A call rarely outlasts this many yields. One that does may be waiting for the launcher, or for this core.
constexpr int kYieldsForSeat = 64;
constexpr auto kSleepForSeat = std::chrono::microseconds(100);

// Without the barrier, a store has still left its processor by then.
constexpr auto kTimeForStores = std::chrono::milliseconds(1);

}  // namespace

// Returns the seat of the thread that was favoured, which shows by now whether it is inside.
BiasedLock::Seat* BiasedLock::end_favour() noexcept {
    Seat* seat = favoured_.load(std::memory_order_relaxed);
    if (seat != nullptr) {
        favoured_.store(nullptr);
        if (!os::barrier_all_threads()) {
            std::this_thread::sleep_for(kTimeForStores);
        }
    }
    return seat;
}

void BiasedLock::lock() noexcept {
    mutex_.lock();
    const Seat* seat = end_favour();
    for (int looks = 0; seat != nullptr && seat->is_inside.load(std::memory_order_acquire); ++looks) {
        if (looks < kYieldsForSeat) {
            ::sched_yield();
        } else {
            std::this_thread::sleep_for(kSleepForSeat);
        }
    }
    if (seat != nullptr && streak_to_win_ <= UINT64_MAX / kStreakGrowth) {
        streak_to_win_ *= kStreakGrowth;
    }
}

// The service thread calls it when the callers have long been away, beside which the barrier costs nothing.
bool BiasedLock::try_lock() noexcept {
    if (!mutex_.try_lock()) {
        return false;
    }
    Seat* seat = end_favour();
    if (seat != nullptr && seat->is_inside.load(std::memory_order_acquire)) {
        favoured_.store(seat, std::memory_order_release);
        mutex_.unlock();
        return false;
    }
    return true;
}

void BiasedLock::enter_by_mutex() noexcept {
    lock();
    entered_by_ = nullptr;
    const pthread_t self = ::pthread_self();
    streak_ = std::exchange(latest_, self) == self ? streak_ + 1 : 0;
    if (streak_ >= streak_to_win_) {
        streak_ = 0;
        favoured_.store(seat_of(self), std::memory_order_release);
    }
}

// Null if all are taken. A thread that has the id of one that has ended inherits its seat.
BiasedLock::Seat* BiasedLock::seat_of(pthread_t thread) noexcept {
    for (size_t index = 0; index < seats_taken_; ++index) {
        if (seats_[index].thread == thread) {
            return &seats_[index];
        }
    }
    if (seats_taken_ == kSeats) {
        return nullptr;
    }
    seats_[seats_taken_].thread = thread;
    return &seats_[seats_taken_++];
}

}  // namespace tl
