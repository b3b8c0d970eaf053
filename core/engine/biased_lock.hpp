// A mutex that costs no atomic instruction for as long as one thread alone uses it.
//
// Many programs ask for thread safety and communicate from one thread. An atomic instruction makes that
// thread wait until its last frame has left its processor, which takes longer than sending the next.
//
// So a thread that has entered often in a row is favoured. It announces itself in its seat, and then loads
// `favoured_`. Any other clears that, has every thread pass a barrier, and waits until the seat is empty.
// That takes microseconds, so after each such loss the favour takes longer to win. A seat is one thread's for
// good, since a thread may still be on its way to the seat of a favour that has ended.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>

namespace tl {

class BiasedLock {
public:
    // Under the lock, once the process has registered for barriers.
    void allow_favour() noexcept { streak_to_win_ = kFirstStreak; }

    // For the threads that may be favoured.
    [[gnu::always_inline]] void enter() noexcept {
        Seat* seat = favoured_.load(std::memory_order_acquire);
        if (seat != nullptr && seat->thread == ::pthread_self()) {
            seat->is_inside.store(true, std::memory_order_relaxed);
            // Keeps the compiler from swapping the store and the load; the other side's barrier does the
            // rest.
            std::atomic_signal_fence(std::memory_order_seq_cst);
            if (favoured_.load(std::memory_order_acquire) == seat) [[likely]] {
                entered_by_ = seat;
                return;
            }
            seat->is_inside.store(false, std::memory_order_release);
        }
        enter_by_mutex();
    }

    [[gnu::always_inline]] void leave() noexcept {
        if (entered_by_ != nullptr) {
            // Release: this thread's work, for one that waits for the seat to be empty.
            entered_by_->is_inside.store(false, std::memory_order_release);
        } else {
            mutex_.unlock();
        }
    }

    // Between those two: whether no other thread has wanted the lock for a long time.
    bool is_favoured() const noexcept { return entered_by_ != nullptr; }

    // For the others.
    void lock() noexcept;
    bool try_lock() noexcept;
    void unlock() noexcept { mutex_.unlock(); }

private:
    static constexpr uint64_t kFirstStreak = 256;
    static constexpr size_t kSeats = 8;

    struct Seat {
        pthread_t thread{};
        std::atomic<bool> is_inside = false;
    };

    void enter_by_mutex() noexcept;
    Seat* end_favour() noexcept;
    Seat* seat_of(pthread_t thread) noexcept;

    std::atomic<Seat*> favoured_ = nullptr;
    std::array<Seat, kSeats> seats_{};

    // The rest is guarded by the lock.
    Seat* entered_by_ = nullptr;
    size_t seats_taken_ = 0;
    pthread_t latest_{};
    uint64_t streak_ = 0;
    uint64_t streak_to_win_ = UINT64_MAX;
    std::mutex mutex_;
};

}  // namespace tl
