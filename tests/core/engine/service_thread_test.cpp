#include "core/engine/service_thread.hpp"

#include <gtest/gtest.h>

namespace tl {
namespace {

using namespace std::chrono_literals;

TEST(NextLook, IsTheSameForThreadsThatWokeAtDifferentTimes) {
    for (const Duration late : {0us, 60us, 370us}) {
        EXPECT_EQ(next_look(Instant(300ms + late), 3ms), Instant(303ms));
    }
}

TEST(NextLook, LeavesTheCallerNearlyAWholeDelayAndLessThanTwo) {
    for (Instant now{300ms}; now < Instant(310ms); now += 25us) {
        const Instant next = next_look(now, 3ms);
        EXPECT_EQ(next.time_since_epoch() % 3ms, 0ns);
        EXPECT_GT(next - now, 2600us);
        EXPECT_LT(next - now, 6ms);
    }
}

}  // namespace
}  // namespace tl
