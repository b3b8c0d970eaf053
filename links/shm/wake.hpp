// Waking a sleeping endpoint, at the price of one plain load for a sender whose receiver is awake.
//
// The sleeper stores a new number in its segment's `nap`, and then looks for frames. A sender stores its
// frame, and then loads `nap`. Without a fence between the sender's two steps both can miss the other, but
// only while the frame's store is on its way out of the sender's processor. So the sleeper pays instead: it
// looks once more after kSettleTime. The same holds for a sender that sleeps until there is room.
#pragma once

#include "links/shm/neighbour.hpp"

namespace tl::shm {

// Stores leave a processor within microseconds, and at once when it is interrupted.
inline constexpr Duration kSettleTime = std::chrono::milliseconds(1);

void ring_doorbell(const Neighbour& neighbour, uint32_t nap) noexcept;

// Follows the store that the attached neighbour may be waiting for.
inline void wake(const Neighbour& neighbour) noexcept {
    // Keeps the compiler from loading before that store, which would widen the gap without bound.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (const uint32_t nap = neighbour.segment().nap.load(std::memory_order_relaxed); nap != 0) [[unlikely]] {
        ring_doorbell(neighbour, nap);
    }
}

inline void tell(const Neighbour& neighbour, News news) noexcept {
    neighbour.segment().news.fetch_or(news);
    wake(neighbour);
}

}  // namespace tl::shm
