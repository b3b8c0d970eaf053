#include "core/engine/biased_lock.hpp"

#include <gtest/gtest.h>

#include <future>
#include <thread>
#include <vector>

#include "os/thread.hpp"

namespace tl::test {
namespace {

constexpr int kEnoughForFavour = 1000;

void win_favour(BiasedLock& lock) {
    for (int entry = 0; entry < kEnoughForFavour; ++entry) {
        lock.enter();
        lock.leave();
    }
}

// A fresh lock each round, since a favour that has been lost takes ever longer to win.
TEST(BiasedLock, ExcludesWhileTheFavourIsWonAndLost) {
    ASSERT_TRUE(os::register_for_barriers());
    constexpr uint64_t kEntries = 20'000;
    constexpr uint64_t kThreads = 3;
    for (int round = 0; round < 100; ++round) {
        BiasedLock lock;
        lock.allow_favour();
        volatile uint64_t count = 0;
        std::vector<std::thread> threads;
        threads.reserve(kThreads);
        for (uint64_t index = 0; index < kThreads; ++index) {
            threads.emplace_back([&] {
                for (uint64_t entry = 0; entry < kEntries; ++entry) {
                    lock.enter();
                    count = count + 1;
                    lock.leave();
                }
            });
        }
        uint64_t by_others = 0;
        for (int attempt = 0; attempt < 20; ++attempt) {
            if (const std::unique_lock held(lock, std::try_to_lock); held) {
                count = count + 1;
                ++by_others;
            }
        }
        for (std::thread& thread : threads) {
            thread.join();
        }
        ASSERT_EQ(uint64_t{count}, kThreads * kEntries + by_others);
    }
}

TEST(BiasedLock, OthersWaitForAFavouredThreadThatIsInside) {
    ASSERT_TRUE(os::register_for_barriers());
    BiasedLock lock;
    lock.allow_favour();
    win_favour(lock);
    lock.enter();
    EXPECT_FALSE(std::async(std::launch::async, [&] { return lock.try_lock(); }).get());
    std::future<void> other = std::async(std::launch::async, [&] {
        lock.enter();
        lock.leave();
    });
    EXPECT_EQ(other.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
    lock.leave();
    other.get();
}

TEST(BiasedLock, AFavouredThreadThatHasEndedHoldsNobodyUp) {
    ASSERT_TRUE(os::register_for_barriers());
    BiasedLock lock;
    lock.allow_favour();
    for (int thread = 0; thread < 20; ++thread) {
        std::thread([&] { win_favour(lock); }).join();
        const std::unique_lock held(lock, std::try_to_lock);
        EXPECT_TRUE(held.owns_lock());
    }
}

}  // namespace
}  // namespace tl::test
